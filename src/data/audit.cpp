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

DataAudit::DataAudit(const ir::Graph& graph) : input_names_(ir::value_names(graph.inputs())) {}

void DataAudit::add(const std::vector<Tensor>& inputs, const std::string& sample_name) {
  count_rows(inputs);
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
