// The tidying rules that make a layer's constant a matrix on the right, the one form that runtimes pack and fuse.
#include "core/convert.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/op_facts.h"
#include "ir/tidy.h"

namespace qfuse::ir {
namespace {

Shape last_two_swapped(std::size_t rank) {
  Shape order = all_axes(rank);
  std::swap(order[rank - 1], order[rank - 2]);
  return order;
}

NodeSpec swap_last_two(const Value* input, std::size_t rank, Values outputs = {}) {
  return {.op = "Transpose",
          .inputs = {input},
          .outputs = std::move(outputs),
          .attributes = {{"perm", last_two_swapped(rank)}}};
}

Outcome swap_matmul(const Node& matmul, const Tensor& weight) {
  const std::size_t rank = matmul.input(1)->rank().value_or(0);
  if (rank == 0) return Declined{"the rank of its other operand is not known"};
  Patch patch;
  NodeSpec spec = matmul.spec();
  const Value* input = matmul.input(1);
  spec.inputs = {rank == 1 ? input : patch.compute(input->name() + "_transposed", swap_last_two(input, rank)),
                 weight.rank() == 1
                     ? matmul.input(0)
                     : patch.constant(matmul.input(0)->name(), transposed(weight, last_two_swapped(weight.rank())))};
  if (rank == 1 || weight.rank() == 1) {
    patch.add(std::move(spec));
  } else {
    patch.add(swap_last_two(patch.compute(matmul.output()->name() + "_transposed", std::move(spec)),
                            std::max(rank, weight.rank()), matmul.outputs()));
  }
  return patch;
}

Outcome swap_gemm(const Node& gemm) {
  const auto flipped = [&](const char* name) -> std::int64_t { return gemm.integer(name, 0) == 0 ? 1 : 0; };
  Patch patch;
  NodeSpec spec = gemm.spec();
  spec.inputs = {gemm.input(1), gemm.input(0)};
  spec.attributes["transA"] = flipped("transB");
  spec.attributes["transB"] = flipped("transA");
  if (const Value* addend = gemm.input(2)) {
    if (addend->rank().value_or(3) > 2) return Declined{"the rank of its addend is not known"};
    if (addend->rank() == 1)
      addend = patch.compute(addend->name(),
                             {.op = "Unsqueeze", .inputs = {addend, patch.constant("axes", vector_tensor(Shape{0}))}});
    spec.inputs.push_back(addend->rank() == 0 ? addend : patch.compute(addend->name(), swap_last_two(addend, 2)));
  }
  patch.add(swap_last_two(patch.compute(gemm.output()->name() + "_transposed", std::move(spec)), 2, gemm.outputs()));
  return patch;
}

}  // namespace

Outcome move_weight_to_the_right(const Node& layer) {
  const Tensor* weight = layer.is("MatMul") || layer.is("Gemm") ? float_constant(layer, 0) : nullptr;
  if (!weight || weight->rank() == 0 || layer.constant_input(1)) return no_match;
  return layer.is("Gemm") ? swap_gemm(layer) : swap_matmul(layer, *weight);
}

Outcome vector_weight_to_matrix(const Node& matmul) {
  const Tensor* weight = matmul.is("MatMul") ? float_constant(matmul, 1) : nullptr;
  if (!weight || weight->rank() != 1 || matmul.constant_input(0)) return no_match;
  Patch patch;
  NodeSpec spec = matmul.spec();
  spec.inputs[1] = patch.constant(matmul.input(1)->name(), weight->reshaped({weight->shape()[0], 1}));
  const Value* column = patch.compute(matmul.output()->name() + "_column", std::move(spec));
  patch.add({.op = "Squeeze",
             .inputs = {column, patch.constant("axes", vector_tensor(Shape{-1}))},
             .outputs = matmul.outputs()});
  return patch;
}

}  // namespace qfuse::ir
