#include "core/convert.h"

#include <Eigen/Core>
#include <cmath>
#include <limits>

#include "core/element_type.h"
#include "core/narrow_types.h"
#include "core/sequence.h"
#include "core/shape.h"

namespace qfuse {
namespace {

bool is_narrow(ElementType type) { return is_narrow_integer(type) || is_narrow_float(type); }

template <class Visitor>
void visit_convertible(ElementType type, Visitor&& visitor) {
  if (type == ElementType::float16) {
    visitor.template operator()<Eigen::half>();
  } else if (type == ElementType::bfloat16) {
    visitor.template operator()<Eigen::bfloat16>();
  } else {
    visit_number_or_bool(type, visitor);
  }
}

template <class To, class From>
To convert(From value) {
  if constexpr (!std::is_arithmetic_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (!std::is_arithmetic_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? To{0} : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

void convert_into(const Tensor& source, Tensor& target) {
  ensure(source.size() == target.size(), "a conversion keeps the size");
  if (is_narrow(target.type())) return narrow_into(source, target);
  if (is_narrow(source.type())) return convert_into(widened(source), target);
  visit_convertible(source.type(), [&]<class From>() {
    visit_convertible(target.type(), [&]<class To>() {
      using Stored = std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>;  // which vectorizes
      const auto* from = reinterpret_cast<const Stored*>(source.bytes());
      std::transform(from, from + source.size(), reinterpret_cast<To*>(target.bytes()), convert<To, Stored>);
    });
  });
}

Tensor converted(const Tensor& source, ElementType type) {
  if (source.type() == type) return source;
  expect_tensor(source);
  Tensor target(type, source.shape());
  convert_into(source, target);
  return target;
}

void expect_scalar(const Tensor& tensor) {
  if (tensor.size() != 1) fail_input("expected a scalar, found the shape {}", shape_text(tensor.shape()));
}

bool all_finite(const Tensor& tensor) {
  // With no early end, the loop is vectorized.
  int others = 0;
  for (const float value : tensor.values<float>()) others |= std::abs(value) < INFINITY ? 0 : 1;
  return others == 0;
}

}  // namespace qfuse
