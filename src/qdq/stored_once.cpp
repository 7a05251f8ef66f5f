#include "qdq/stored_once.h"

#include <cstring>
#include <unordered_set>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/identical.h"

namespace qfuse::qdq {
namespace {

constexpr std::size_t kSmallestBytes = 1024;

bool is_gathered(const ir::Value* value) {
  return std::ranges::any_of(value->uses(), [](const ir::Use& use) {
    return (use.node->is("Gather") && use.index == 0) ||
           (use.node->is("GatherBlockQuantized", ir::kMicrosoft) && use.index != 1);
  });
}

/// With `session.x64quantprecision`, ONNX Runtime cannot load a model in which two int8 weights share these.
bool is_signed_zero_points(const Tensor& tensor) {
  return tensor.type() == ElementType::int8 && tensor.rank() == 1 &&
         std::ranges::all_of(tensor.values<std::int8_t>(), [](std::int8_t value) { return value == 0; });
}

/// Returns the constants that are left.
ir::Values merge_equal(ir::Model& model, const ir::Values& constants) {
  ir::Values kept;
  std::unordered_map<std::string_view, ir::Values> by_start;
  for (const ir::Value* value : constants) {
    const Tensor& tensor = *value->constant();
    ir::Values& similar = by_start[{reinterpret_cast<const char*>(tensor.bytes()), kSmallestBytes}];
    const auto twin = std::ranges::find_if(
        similar, [&](const ir::Value* other) { return are_identical(*other->constant(), tensor); });
    if (twin != similar.end() && !is_signed_zero_points(tensor)) {
      model.redirect_uses(*value, **twin);
    } else {
      similar.push_back(value);
      kept.push_back(value);
    }
  }
  return kept;
}

/// Returns whether `copy` could be derived.
bool derive_from(ir::Model& model, const ir::Value& table, const ir::Value& copy) {
  ir::NodeSpec spec{.inputs = {&table}};
  if (table.constant()->type() == copy.constant()->type() && have_same_bytes(*table.constant(), *copy.constant())) {
    spec.op = "Reshape";
    spec.inputs.push_back(model.add_constant(copy.name() + "_shape", vector_tensor(copy.constant()->shape())));
  } else if (is_transpose_of(*copy.constant(), *table.constant())) {
    spec.op = "Transpose";
    spec.attributes["perm"] = Shape{1, 0};
  } else {
    return false;
  }
  spec.outputs = {model.add_value(copy.name() + "_tied", copy.type)};
  model.redirect_uses(copy, *spec.outputs[0]);
  model.insert_after_definition(table, std::move(spec));
  return true;
}

}  // namespace

ir::Values constants_in(const ir::Graph& graph) {
  ir::Values constants;
  std::unordered_set<const ir::Value*> seen;
  ir::for_each_node(graph, [&](const ir::Node& node) {
    for (const ir::Value* input : node.inputs()) {
      if (input && input->constant() && seen.insert(input).second) constants.push_back(input);
    }
  });
  return constants;
}

bool is_transpose_of(const Tensor& left, const Tensor& right) {
  if (left.type() != right.type() || bits_of(left.type()) < 8 || left.rank() != 2) return false;
  const std::int64_t rows = left.shape()[0], columns = left.shape()[1];
  if (right.shape() != Shape{columns, rows}) return false;
  bool same = true;
  visit_by_size(left.type(), [&]<std::int64_t kSize>() {
    constexpr std::int64_t kStrip = 64;  // keeps the strided side in the cache
    for (std::int64_t first = 0; same && first < columns; first += kStrip) {
      for (std::int64_t row = 0; row < rows; ++row) {
        for (auto column = first; column < std::min(first + kStrip, columns); ++column) {
          same &= std::memcmp(left.bytes() + (row * columns + column) * kSize,
                              right.bytes() + (column * rows + row) * kSize, kSize) == 0;
        }
      }
    }
  });
  return same;
}

void store_constants_once(ir::Model& model) {
  ir::Values constants = constants_in(model.graph());
  std::erase_if(constants, [](const ir::Value* value) {
    return value->constant()->byte_size() < kSmallestBytes || value->is_graph_output();
  });
  constants = merge_equal(model, constants);
  const auto copies = std::ranges::stable_partition(constants, is_gathered);
  for (const ir::Value* copy : copies) {
    for (auto table = constants.begin(); table != copies.begin(); ++table) {
      if (derive_from(model, **table, *copy)) break;
    }
  }
  model.compact();
}

}  // namespace qfuse::qdq
