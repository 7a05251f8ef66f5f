#include "data/audit.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/queries.h"

namespace qfuse::data {
namespace {

constexpr std::size_t kFewestSamples = 10;

/// One of `rows` equal parts of each input that has so many rows, and the whole of the others.
std::size_t hash_of_row(const std::vector<Tensor>& inputs, std::int64_t row, std::int64_t rows) {
  std::size_t hash = 0;
  for (const Tensor& input : inputs) {
    std::string_view bytes(reinterpret_cast<const char*>(input.bytes()), input.byte_size());
    if (input.rank() > 0 && input.shape()[0] == rows)
      bytes = bytes.substr(bytes.size() / rows * row, bytes.size() / rows);
    hash = hash * 31 + std::hash<std::string_view>{}(bytes);
  }
  return hash;
}

}  // namespace

DataAudit::DataAudit(const ir::Graph& graph)
    : input_names_(ir::value_names(graph.inputs())), peaks_(input_names_.size()) {}

void DataAudit::Peaks::add(float peak, const std::string& sample_name) {
  constexpr std::size_t kMostKept = 1024;
  if (!(peak > 0 && std::isfinite(peak))) return;
  if (first.size() < kMostKept) first.push_back(peak);
  if (peak < lowest.first) lowest = {peak, sample_name};
  if (peak > highest.first) highest = {peak, sample_name};
}

std::optional<std::string> DataAudit::Peaks::stray(const std::string& input) const {
  constexpr float kFar = 10;  // a missing or a second division by 255 is well beyond this
  if (first.size() < kFewestSamples) return std::nullopt;
  std::vector<float> sorted = first;
  std::ranges::sort(sorted);
  const float low = sorted[sorted.size() / 10], high = sorted[sorted.size() - 1 - sorted.size() / 10];
  // Where the samples differ widely anyway, as in speech, so must a stray one.
  const float far = kFar * high / low;
  const bool is_high = highest.first > far * high;
  if (!is_high && lowest.first * far >= low) return std::nullopt;
  const auto& [peak, name] = is_high ? highest : lowest;
  return text(
      "\"{}\" reaches {:.3g} in {}, and {:.3g} to {:.3g} in most samples. If that one was made otherwise, remove it: "
      "the model pays for it with speed.",
      input, peak, name.empty() ? "one sample" : name, low, high);
}

void DataAudit::add(const std::vector<Tensor>& inputs, const std::string& sample_name) {
  count_rows(inputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_floating(inputs[i].type())) continue;
    const Tensor values = converted(inputs[i], ElementType::float32);
    float peak = 0;
    for (const float value : values.values<float>()) peak = std::max(peak, std::abs(value));
    peaks_[i].add(peak, sample_name);
  }
  const auto tainted = std::ranges::find_if(inputs, [](const Tensor& input) {
    return is_floating(input.type()) && !all_finite(converted(input, ElementType::float32));
  });
  if (tainted == inputs.end() || not_finite_++ > 0) return;
  first_not_finite_ = text("\"{}\" held NaN or infinity in {}", input_names_.at(tainted - inputs.begin()),
                           sample_name.empty() ? "a sample" : sample_name);
}

void DataAudit::count_rows(const std::vector<Tensor>& inputs) {
  const auto batched =
      std::ranges::find_if(inputs, [](const Tensor& each) { return each.rank() > 1 && each.size() > 0; });
  const std::int64_t rows = batched == inputs.end() ? 1 : batched->shape()[0];
  rows_ += rows;
  for (std::int64_t row = 0; row < rows && distinct_.size() < kFewestSamples; ++row)
    distinct_.insert(hash_of_row(inputs, row, rows));
}

std::vector<std::string> DataAudit::warnings() const {
  constexpr std::string_view kAdvice = "Ranges will not fit other data; give about 100 samples of real, varied input.";
  std::vector<std::string> warnings;
  if (not_finite_ > 0) {
    warnings.push_back(text("{}{}. Ranges leave those values out; check how the data was made.", first_not_finite_,
                            not_finite_ > 1 ? text(", as did inputs of {} more", not_finite_ - 1) : ""));
  }
  for (std::size_t i = 0; i < peaks_.size(); ++i) {
    if (const std::optional<std::string> sentence = peaks_[i].stray(input_names_[i])) warnings.push_back(*sentence);
  }
  if (rows_ == 0 || distinct_.size() >= kFewestSamples) return warnings;
  if (distinct_.size() == rows_) {
    warnings.push_back(text("Calibration had only {} sample{}. {}", rows_, rows_ == 1 ? "" : "s", kAdvice));
  } else if (distinct_.size() == 1) {
    warnings.push_back(text("All {} calibration samples are identical. {}", rows_, kAdvice));
  } else {
    warnings.push_back(text("Only {} of the {} calibration samples differ. {}", distinct_.size(), rows_, kAdvice));
  }
  return warnings;
}

}  // namespace qfuse::data
