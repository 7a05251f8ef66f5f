#include "calibrate/gradient/tape.h"

#include "core/shape.h"
#include "core/strided.h"
#include "runtime/registry.h"

namespace qfuse::calibrate {

std::vector<Tensor> GradientTools::run(const ir::Node& node, std::span<const Tensor* const> inputs) {
  runtime::Operator& run_op = operators_[&node];
  if (!run_op) run_op = runtime::create_operator(node);
  std::vector<Tensor> outputs(node.outputs().size());
  runtime::Call call(resources_, inputs, outputs);
  run_op(call);
  return outputs;
}

Tensor GradientTools::zeros(Shape shape) {
  Tensor tensor = floats(std::move(shape));
  std::ranges::fill(tensor.values<float>(), 0.0F);
  return tensor;
}

Tensor GradientTools::run_other(const ir::Node& owner, const Shape& key, FunctionRef<OtherOp()> make,
                                const Tensor& first, const Tensor* second) {
  Other& other = others_[&owner];
  if (!other.run || other.key != key) {
    const OtherOp made = make();
    other = {key};
    ir::Model& model = other.model;
    const ir::Value* operand = second ? model.add_value("second") : model.add_constant("second", made.constant);
    other.run =
        runtime::create_operator(model.append_node(model.graph(), {.op = made.op,
                                                                   .inputs = {model.add_value("first"), operand},
                                                                   .outputs = {model.add_value("result")},
                                                                   .attributes = made.attributes}));
  }
  const ir::Node& node = other.model.graph().nodes().front();
  const Tensor* inputs[] = {&first, second ? second : node.constant_input(1)};
  Tensor result = runtime::result_of(other.run, resources_, inputs);
  // A Conv reads only its packed weight from now on, and the mirrored one is a copy.
  if (node.is("Conv"))
    other.model.make_constant(*node.input(1), Tensor(inputs[1]->type(), inputs[1]->shape(), nullptr));
  return result;
}

void BackStep::give_summed(const ir::Value* value, const Tensor& broadcast) const {
  const Shape& shape = shape_of(value);
  if (element_count(shape) == element_count(broadcast.shape())) return give(value, broadcast.reshaped(shape));
  Tensor sums = tools.zeros(shape);
  float* const out = sums.values<float>().data();
  const float* const in = broadcast.values<float>().data();
  const Shape strides[] = {broadcast_strides(shape, broadcast.shape())};
  for_each_run(broadcast.shape(), strides, [&](const Run& run) {
    for (std::int64_t i = 0; i < run.length; ++i) out[run.offset[0] + i * run.step[0]] += in[run.position + i];
  });
  give(value, sums);
}

std::vector<const Tensor*> BackStep::inputs() const {
  std::vector<const Tensor*> tensors;
  for (const ir::Value* input : node.inputs()) tensors.push_back(input ? &values_of(input) : nullptr);
  return tensors;
}

}  // namespace qfuse::calibrate
