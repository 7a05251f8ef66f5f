#include "compare/metrics.h"

#include <cmath>
#include <limits>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"

namespace qfuse::metrics {

std::vector<std::int64_t> top_classes(const Tensor& scores) {
  const auto axis =
      std::find_if(scores.shape().rbegin(), scores.shape().rend(), [](std::int64_t length) { return length > 1; });
  if (axis == scores.shape().rend()) return {};
  const std::vector<double> values = to_vector<double>(scores);
  std::vector<std::int64_t> classes;
  for (auto row = values.begin(); row != values.end(); row += *axis)
    classes.push_back(std::max_element(row, row + *axis) - row);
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
  compared_ = true;
  const std::vector<double> expected = to_vector<double>(reference), found = to_vector<double>(actual);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double want = expected[i], got = found[i];
    if (!std::isfinite(want) || !std::isfinite(got)) {
      broken_ |= want != got && !(std::isnan(want) && std::isnan(got));
      continue;
    }
    signal_ += want * want;
    noise_ += (want - got) * (want - got);
    actual_power_ += got * got;
    product_ += want * got;
  }
  if (!is_floating(reference.type())) return;
  const std::vector<std::int64_t> wanted_classes = top_classes(reference), found_classes = top_classes(actual);
  rows_ += wanted_classes.size();
  for (std::size_t row = 0; row < wanted_classes.size(); ++row)
    agreeing_rows_ += wanted_classes[row] == found_classes[row] ? 1 : 0;
}

double ErrorAccumulator::sqnr_db() const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (!compared_) return NAN;
  if (broken_) return -kInfinity;
  return noise_ == 0 ? kInfinity : 10 * std::log10(signal_ / noise_);
}

double ErrorAccumulator::cosine() const {
  if (!compared_) return NAN;
  if (broken_) return 0;
  if (noise_ == 0) return 1;
  return product_ == 0 ? 0 : product_ / std::sqrt(signal_) / std::sqrt(actual_power_);
}

std::optional<double> ErrorAccumulator::top1_agreement() const {
  if (rows_ == 0) return std::nullopt;
  return 100 * static_cast<double>(agreeing_rows_) / static_cast<double>(rows_);
}

}  // namespace qfuse::metrics
