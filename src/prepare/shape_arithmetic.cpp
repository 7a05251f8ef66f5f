#include "prepare/shape_arithmetic.h"

#include "core/convert.h"
#include "io/onnx_file.h"
#include "ir/queries.h"

namespace qfuse::prepare {
namespace {

/// A scalar or a vector of int64, each element a number or a symbol.
struct Sizes {
  using Size = std::variant<std::int64_t, std::string>;

  bool is_scalar = false;
  std::vector<Size> elements;

  auto operator<=>(const Sizes&) const = default;
};

class Simplifier {
 public:
  explicit Simplifier(ir::Model& model) : model_(model), shapes_(io::proven_shapes(model)) {}

  void run() && {
    for (const ir::Node* node : ir::all_nodes(model_.graph())) {
      if (node->is("Reshape")) copy_kept_sizes(*node);
      const std::optional<Sizes> sizes = evaluate(*node);
      if (!sizes) continue;
      const ir::Value& value = *node->output();
      known_[&value] = *sizes;
      if (const std::optional<Tensor> constant = as_constant(*sizes)) {
        model_.redirect_uses(value, *model_.add_constant(value.name(), *constant));
      } else if (const auto [first, is_new] = firsts_.try_emplace({&node->graph(), *sizes}, &value); !is_new) {
        model_.redirect_uses(value, *first->second);
      }
    }
    model_.prune();
    model_.compact();
  }

 private:
  static std::optional<Tensor> as_constant(const Sizes& sizes) {
    Shape numbers;
    for (const Sizes::Size& size : sizes.elements) {
      if (!std::holds_alternative<std::int64_t>(size)) return std::nullopt;
      numbers.push_back(std::get<std::int64_t>(size));
    }
    return sizes.is_scalar ? scalar_tensor(numbers[0]) : vector_tensor(numbers);
  }

  std::optional<Sizes> sizes_in(const ir::Value* value) const {
    constexpr std::size_t kLongest = 16;
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const Tensor* constant = value ? value->constant() : nullptr;
    if (!constant || constant->type() != ElementType::int64 || constant->rank() > 1 || constant->size() > kLongest)
      return std::nullopt;
    const auto numbers = constant->values<std::int64_t>();
    return Sizes{constant->rank() == 0, {numbers.begin(), numbers.end()}};
  }

  std::optional<Sizes> shape_of(const ir::Value& value) const {
    const auto dims = shapes_.find(value.name());
    if (dims == shapes_.end()) return std::nullopt;
    Sizes sizes;
    for (const ir::Dim& dim : dims->second) {
      const std::string own = text("{}[{}]", value.name(), sizes.elements.size());
      sizes.elements.push_back(dim.size ? Sizes::Size(*dim.size) : dim.symbol.empty() ? own : dim.symbol);
    }
    return sizes;
  }

  std::optional<Sizes> evaluate(const ir::Node& node) const {
    if (node.is("Shape")) return node.spec().attributes.empty() ? shape_of(*node.input(0)) : std::nullopt;
    if (!ir::is_any_of(node, {"Gather", "Unsqueeze", "Concat"})) return std::nullopt;
    std::vector<Sizes> inputs;
    for (const ir::Value* input : node.inputs()) {
      const std::optional<Sizes> sizes = sizes_in(input);
      if (!sizes) return std::nullopt;
      inputs.push_back(*sizes);
    }
    if (node.is("Unsqueeze")) {
      const bool makes_vector = inputs.size() == 2 && inputs[0].is_scalar && inputs[1].elements.size() == 1;
      return makes_vector ? std::optional(Sizes{false, inputs[0].elements}) : std::nullopt;
    }
    if (node.is("Gather")) return gathered(inputs[0], inputs[1]);
    Sizes joined;
    for (const Sizes& part : inputs) std::ranges::copy(part.elements, std::back_inserter(joined.elements));
    return joined;
  }

  static std::optional<Sizes> gathered(const Sizes& from, const Sizes& indexes) {
    const std::int64_t count = std::ssize(from.elements);
    Sizes result{indexes.is_scalar};
    for (const Sizes::Size& each : indexes.elements) {
      const auto* index = std::get_if<std::int64_t>(&each);
      if (!index || *index < -count || *index >= count) return std::nullopt;
      result.elements.push_back(from.elements[(*index + count) % count]);
    }
    return result;
  }

  /// In a Reshape's sizes, 0 stands for the input's own.
  void copy_kept_sizes(const ir::Node& reshape) {
    std::optional<Sizes> wanted = sizes_in(reshape.input(1));
    const std::optional<Sizes> given = shape_of(*reshape.input(0));
    if (!wanted || !given || reshape.constant_input(1) || reshape.integer("allowzero", 0) != 0) return;
    for (std::size_t axis = 0; axis < std::min(wanted->elements.size(), given->elements.size()); ++axis) {
      if (wanted->elements[axis] == given->elements[axis]) wanted->elements[axis] = 0;
    }
    if (const std::optional<Tensor> constant = as_constant(*wanted))
      model_.set_input(reshape, 1, model_.add_constant(reshape.input(1)->name(), *constant));
  }

  ir::Model& model_;
  io::ShapesByName shapes_;
  std::unordered_map<const ir::Value*, Sizes> known_;
  std::map<std::pair<const ir::Graph*, Sizes>, const ir::Value*> firsts_;
};

}  // namespace

void simplify_shape_arithmetic(ir::Model& model) { Simplifier(model).run(); }

}  // namespace qfuse::prepare
