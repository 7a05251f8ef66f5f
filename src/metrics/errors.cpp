#include "metrics/errors.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"

namespace qfuse::metrics {
namespace {

/// 0 if there are no rows.
std::size_t row_length(const Tensor& scores) {
  const auto axis =
      std::find_if(scores.shape().rbegin(), scores.shape().rend(), [](std::int64_t length) { return length > 1; });
  return axis == scores.shape().rend() || scores.size() == 0 ? 0 : *axis;
}

double row_divergence(std::span<const float> reference, std::span<const float> actual) {
  const double reference_total = log_sum_exp(reference), actual_total = log_sum_exp(actual);
  if (!std::isfinite(reference_total)) return 0;
  double sum = 0;
  for (std::size_t i = 0; i < reference.size(); ++i) {
    const double log_p = reference[i] - reference_total, p = std::exp(log_p);
    if (p > 0) sum += p * (log_p - (actual[i] - actual_total));
  }
  return std::isnan(sum) ? HUGE_VAL : std::max(sum, 0.0);
}

bool holds_probabilities(std::span<const float> values, std::size_t length) {
  for (std::size_t at = 0; at < values.size(); at += length) {
    const auto row = values.subspan(at, length);
    if (std::ranges::min(row) < 0 || std::abs(std::accumulate(row.begin(), row.end(), 0.0) - 1) > 1e-2) return false;
  }
  return true;
}

void take_logarithms(std::vector<float>& probabilities) {
  // An 8-bit softmax gives many zeros, each of which would make the divergence infinite.
  constexpr float kFloor = 1e-9F;
  for (float& value : probabilities) value = std::log(std::max(value, kFloor));
}

/// Of equal scores the earlier one comes first, as in top_classes().
std::size_t place_of(std::size_t index, std::span<const float> row) {
  std::size_t ahead = 0;
  for (std::size_t i = 0; i < row.size(); ++i)
    ahead += (i < index ? row[i] < row[index] : row[i] <= row[index]) ? 0 : 1;
  return ahead;
}

}  // namespace

double log_sum_exp(std::span<const float> logits) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - top);
  return top + std::log(sum);
}

double kl_divergence(const Tensor& reference_logits, const Tensor& logits) {
  if (reference_logits.shape() != logits.shape()) {
    fail_input("expected logits of shape {}, found {}", shape_text(reference_logits.shape()),
               shape_text(logits.shape()));
  }
  const std::size_t length = row_length(logits);
  if (length == 0) return 0;
  const Tensor expected = converted(reference_logits, ElementType::float32),
               found = converted(logits, ElementType::float32);
  double sum = 0;
  for (std::size_t at = 0; at < found.size(); at += length)
    sum += row_divergence(expected.values<float>().subspan(at, length), found.values<float>().subspan(at, length));
  return sum * static_cast<double>(length) / static_cast<double>(found.size());
}

std::vector<std::int64_t> top_classes(const Tensor& scores) {
  const auto length = static_cast<std::ptrdiff_t>(row_length(scores));
  if (length == 0) return {};
  const std::vector<double> values = to_vector<double>(scores);
  std::vector<std::int64_t> classes;
  for (auto row = values.begin(); row != values.end(); row += length)
    classes.push_back(std::max_element(row, row + length) - row);
  return classes;
}

void ErrorAccumulator::add(const Tensor& reference, const Tensor& actual) {
  if (reference.rank() != actual.rank() || is_floating(reference.type()) != is_floating(actual.type())) {
    fail_input("expected {} {} as in the reference, found {} {}", reference.type(), shape_text(reference.shape()),
               actual.type(), shape_text(actual.shape()));
  }
  if (reference.shape() != actual.shape()) {
    ++skipped_;
    return;
  }
  const std::vector<double> expected = to_vector<double>(reference), found = to_vector<double>(actual);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double want = expected[i], got = found[i];
    if (!std::isfinite(want) || !std::isfinite(got)) {
      broken_ |= want != got && !(std::isnan(want) && std::isnan(got));
      compared_ |= broken_;
      continue;
    }
    compared_ = true;
    signal_ += want * want;
    noise_ += (want - got) * (want - got);
    actual_power_ += got * got;
    product_ += want * got;
    max_error_ = std::max(max_error_, std::abs(want - got));
  }
  if (!is_floating(reference.type())) return;
  const std::vector<std::int64_t> wanted_classes = top_classes(reference), found_classes = top_classes(actual);
  if (!wanted_classes.empty()) row_length_ = reference.size() / wanted_classes.size();
  rows_ += wanted_classes.size();
  for (std::size_t row = 0; row < wanted_classes.size(); ++row)
    agreeing_rows_ += wanted_classes[row] == found_classes[row] ? 1 : 0;
}

double ErrorAccumulator::sqnr_db() const {
  if (!compared_) return NAN;
  if (broken_) return -HUGE_VAL;
  return noise_ == 0 ? HUGE_VAL : 10 * std::log10(signal_ / noise_);
}

double ErrorAccumulator::cosine() const {
  if (!compared_) return NAN;
  if (broken_) return 0;
  if (noise_ == 0) return 1;
  return product_ == 0 ? 0 : product_ / std::sqrt(signal_) / std::sqrt(actual_power_);
}

std::optional<double> ErrorAccumulator::top1_agreement() const {
  if (rows_ == 0 || !compared_) return std::nullopt;
  return 100 * static_cast<double>(agreeing_rows_) / static_cast<double>(rows_);
}

double ErrorAccumulator::max_error() const {
  if (!compared_) return NAN;
  return broken_ ? HUGE_VAL : max_error_;
}

void ScoreAccumulator::add(const Tensor& reference, const Tensor& actual) {
  constexpr std::size_t kTop = 5;
  const std::size_t length = row_length(reference);
  if (length == 0 || !is_floating(reference.type()) || reference.shape() != actual.shape()) return;
  std::vector<float> expected = to_vector<float>(reference), found = to_vector<float>(actual);
  for (std::size_t at = 0; length > kTop && at < found.size(); at += length, ++long_rows_) {
    const auto row = std::span(expected).subspan(at, length);
    const std::size_t best = std::ranges::max_element(row) - row.begin();
    agreeing_rows_ += place_of(best, std::span(found).subspan(at, length)) < kTop ? 1 : 0;
  }
  if (holds_probabilities(expected, length)) {
    take_logarithms(expected);
    take_logarithms(found);
  }
  for (std::size_t at = 0; at < found.size(); at += length, ++rows_)
    divergence_ += row_divergence(std::span(expected).subspan(at, length), std::span(found).subspan(at, length));
}

std::optional<double> ScoreAccumulator::top5_agreement() const {
  if (long_rows_ == 0) return std::nullopt;
  return 100 * static_cast<double>(agreeing_rows_) / static_cast<double>(long_rows_);
}

std::optional<double> ScoreAccumulator::kl_divergence() const {
  if (rows_ == 0) return std::nullopt;
  return divergence_ / static_cast<double>(rows_);
}

}  // namespace qfuse::metrics
