#include "qfuse/shapes.h"

#include <charconv>

#include "io/model_access.h"
#include "prepare/static_shapes.h"

namespace qfuse {

void add_input_shape(std::string_view words, QuantizeOptions& options) {
  const std::size_t split = words.find_last_of("=:");
  const std::string name(split == std::string_view::npos ? "" : words.substr(0, split));
  const char *at = words.data() + (split == std::string_view::npos ? 0 : split + 1), *end = words.data() + words.size();
  Shape shape;
  while (true) {
    const auto [next, error] = std::from_chars(at, end, shape.emplace_back());
    if (error != std::errc{} || shape.back() < 0 || (next != end && *next != 'x' && *next != ','))
      fail_input("input-shape: expected a name and sizes, as in image=1x3x224x224, found \"{}\"", words);
    if (next == end) break;
    at = next + 1;
  }
  if (!options.input_shapes.emplace(name, shape).second)
    fail_input("input-shape: \"{}\" is the second shape for its input", words);
}

Model with_input_shapes(const Model& model, const std::map<std::string, Shape>& shapes) {
  ir::Model fixed = ModelAccess::ir(model).clone();
  on_model(model, [&] { prepare::fix_shapes(fixed, prepare::checked_shapes(fixed.graph(), shapes)); });
  return ModelAccess::wrap(std::move(fixed), ModelAccess::name(model));
}

}  // namespace qfuse
