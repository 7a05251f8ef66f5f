#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "core/error.h"
#include "qfuse/tensor.h"

namespace qfuse::ir {

/// The serialized parts of an ONNX message that the IR does not model. Only `io` looks inside.
struct Opaque {
  std::string bytes;
};

using Attribute = std::variant<std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>, std::vector<float>,
                               std::vector<std::string>, Opaque>;

using Attributes = std::map<std::string, Attribute, std::less<>>;

/// Null if absent. Throws InputError if it has another type.
template <class T>
const T* find_attribute(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return nullptr;
  if (!std::holds_alternative<T>(found->second)) fail_input("the attribute {} has the wrong type", name);
  return &std::get<T>(found->second);
}

}  // namespace qfuse::ir
