#include "qdq/matrix_product.h"

namespace qfuse::qdq {

const char* factor_obstacle(const ir::Node& layer) {
  const bool plain = layer.attribute("alpha", 1.0F) == 1 && (!layer.input(2) || layer.attribute("beta", 1.0F) == 1);
  return plain ? nullptr : "its alpha or beta is not 1";
}

const ir::Value* left_operand(const ir::Node& layer, ir::Patch& patch) {
  const ir::Value* input = layer.input(0);
  if (layer.integer("transA", 0) == 0) return input;
  return patch.compute(input->name() + "_transposed",
                       {.op = "Transpose", .inputs = {input}, .attributes = {{"perm", Shape{1, 0}}}},
                       {input->type.element});
}

void finish_layer(const ir::Node& layer, ir::NodeSpec sums, const ir::Value* addend, ir::Patch& patch) {
  const ir::Value& output = *layer.output();
  if (addend) sums = {.op = "Add", .inputs = {patch.compute(output.name() + "_sums", sums, output.type), addend}};
  sums.outputs = {&output};
  patch.add(std::move(sums));
}

}  // namespace qfuse::qdq
