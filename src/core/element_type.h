#pragma once

#include <cstddef>

#include "core/error.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// 0 for a type without a fixed size: strings, and types newer than this code.
int bits_of(ElementType type);

/// Throws UnsupportedError for types whose elements are not whole bytes.
std::size_t bytes_of(ElementType type);

/// Storage for `count` elements; types under 8 bits are packed.
std::size_t byte_size_of(ElementType type, std::size_t count);

bool is_floating(ElementType type);

inline bool is_8_bit(ElementType type) { return type == ElementType::uint8 || type == ElementType::int8; }

inline bool is_half(ElementType type) { return type == ElementType::float16 || type == ElementType::bfloat16; }

/// Throws UnsupportedError.
[[noreturn]] void fail_element_type(ElementType type);

/// Calls `visitor.operator()<T>()` for the T among `Types` that `type` stands for.
template <class... Types, class Visitor>
void visit_among(ElementType type, Visitor&& visitor) {
  const bool found = ((type == element_type_of<Types>() && (visitor.template operator()<Types>(), true)) || ...);
  if (!found) fail_element_type(type);
}

template <class Visitor>
void visit_number(ElementType type, Visitor&& visitor) {
  visit_among<float, double, std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t, std::int32_t,
              std::uint64_t, std::int64_t>(type, visitor);
}

template <class Visitor>
void visit_number_or_bool(ElementType type, Visitor&& visitor) {
  if (type == ElementType::boolean) {
    visitor.template operator()<bool>();
  } else {
    visit_number(type, visitor);
  }
}

/// For code that only moves elements: the template argument is their size in bytes.
template <class Visitor>
void visit_by_size(ElementType type, Visitor&& visitor) {
  switch (bytes_of(type)) {
    case 1: return visitor.template operator()<1>();
    case 2: return visitor.template operator()<2>();
    case 4: return visitor.template operator()<4>();
    case 8: return visitor.template operator()<8>();
    default: return visitor.template operator()<16>();
  }
}

}  // namespace qfuse
