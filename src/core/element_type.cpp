#include "core/element_type.h"

#include <iterator>

#include "core/sequence.h"

namespace qfuse {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

constexpr Traits kTraits[] = {
    {"undefined", 0},      {"float32", 32},  {"uint8", 8},        {"int8", 8},           {"uint16", 16},
    {"int16", 16},         {"int32", 32},    {"int64", 64},       {"string", 0},         {"bool", 8},
    {"float16", 16},       {"float64", 64},  {"uint32", 32},      {"uint64", 64},        {"complex64", 64},
    {"complex128", 128},   {"bfloat16", 16}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},     {"int4", 4},         {"float4e2m1", 4},     {"float8e8m0", 8},
    {"uint2", 2},          {"int2", 2},
};

Traits traits_of(ElementType type) {
  if (type == kSequenceType) return {"a sequence", 0};
  const auto index = static_cast<std::size_t>(type);
  return index < std::size(kTraits) ? kTraits[index] : Traits{"an unknown type", 0};
}

}  // namespace

std::string_view name_of(ElementType type) { return traits_of(type).name; }

void fail_element_type(ElementType type) { fail_unsupported("elements of type {} are not supported here", type); }

int bits_of(ElementType type) { return traits_of(type).bits; }

std::size_t bytes_of(ElementType type) {
  if (bits_of(type) < 8) fail_element_type(type);
  return bits_of(type) / 8;
}

std::size_t byte_size_of(ElementType type, std::size_t count) { return (count * bits_of(type) + 7) / 8; }

bool is_floating(ElementType type) { return name_of(type).find("float") != std::string_view::npos; }

}  // namespace qfuse
