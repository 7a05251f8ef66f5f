#include "io/guarded_inference.h"

#include <onnx/shape_inference/implementation.h>

#include "core/error.h"
#include "core/limits.h"

namespace qfuse::io {
namespace {

using Context = onnx::InferenceContext;

const onnx::TensorShapeProto* shape_of(const Context& node, std::size_t input) {
  const onnx::TypeProto* type = input < node.getNumInputs() ? node.getInputType(input) : nullptr;
  return type && type->tensor_type().has_shape() ? &type->tensor_type().shape() : nullptr;
}

/// An input whose length becomes the rank of a result.
void expect_short(const Context& node, std::size_t input) {
  const onnx::TensorShapeProto* shape = shape_of(node, input);
  if (shape && shape->dim_size() > 0 && shape->dim(0).dim_value() > input_limits.tensor_rank) {
    fail_input("input {} gives {} axes, and the limit is {}", input, shape->dim(0).dim_value(),
               input_limits.tensor_rank);
  }
}

void expect_rank(const Context& node, std::size_t input, int least, int most = INT_MAX) {
  const onnx::TensorShapeProto* shape = shape_of(node, input);
  if (shape && (shape->dim_size() < least || shape->dim_size() > most))
    fail_input("input {} cannot have {} axes", input, shape->dim_size());
}

void expect_same_rank(const Context& node, std::size_t first, std::size_t second) {
  if (const onnx::TensorShapeProto* shape = shape_of(node, first))
    expect_rank(node, second, shape->dim_size(), shape->dim_size());
}

void expect_between(const Context& node, const std::string& name, std::int64_t least, std::int64_t most) {
  const onnx::AttributeProto* attribute = node.getAttribute(name);
  if (!attribute) return;
  const auto check = [&](std::int64_t value) {
    if (value < least || value > most) fail_input("expected {} from {} to {}, found {}", name, least, most, value);
  };
  if (attribute->type() == onnx::AttributeProto::INT) check(attribute->i());
  std::ranges::for_each(attribute->ints(), check);
}

/// These mean the same in every op that has them.
void check_attributes(const Context& node) {
  constexpr std::int64_t kGreatest = std::int64_t{1} << 30;
  for (const char* name : {"strides", "dilations", "kernel_shape", "group"}) expect_between(node, name, 1, kGreatest);
  for (const char* name : {"axis", "axes"})
    expect_between(node, name, -input_limits.tensor_rank, input_limits.tensor_rank);
  expect_between(node, "blocksize", 1, 65536);
  expect_between(node, "batch_dims", 0, input_limits.tensor_rank);
  expect_between(node, "num_scan_inputs", 1, static_cast<std::int64_t>(node.getNumInputs()));
  expect_between(node, "num_outputs", 1, static_cast<std::int64_t>(node.getNumOutputs()));
}

void check_inputs(const std::string& op, const Context& node) {
  if (op == "ConstantOfShape") expect_short(node, 0);
  if (op == "Expand" || op == "Reshape" || op == "Col2Im") expect_short(node, 1);
  if (op == "Conv" || op == "ConvTranspose" || op == "ConvInteger" || op == "DeformConv" || op == "QLinearConv") {
    const std::size_t weight = op == "QLinearConv" ? 3 : 1;
    expect_rank(node, weight, 3);
    expect_same_rank(node, weight, 0);
  }
}

class GuardedSchemas : public onnx::ISchemaRegistry {
 public:
  const onnx::OpSchema* GetSchema(  // NOLINT(readability-identifier-naming)
      const std::string& op, int opset, const std::string& domain) const override {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset, domain);
    if (!schema || !schema->has_type_and_shape_inference_function()) return schema;
    const auto [copy, is_new] = guarded_.try_emplace(schema, *schema);
    if (is_new) copy->second.TypeAndShapeInferenceFunction([this, schema](Context& node) { infer(*schema, node); });
    return &copy->second;
  }

  /// Kept aside, since ONNX catches what an inference function throws.
  const std::string& fault() const { return fault_; }

 private:
  void infer(const onnx::OpSchema& schema, Context& node) const {
    try {
      if (schema.domain().empty()) check_attributes(node);
      check_inputs(schema.Name(), node);
    } catch (const InputError& error) {
      if (fault_.empty()) fault_ = text("{}: {}", node.getDisplayName(), error.what());
      throw;
    }
    schema.GetTypeAndShapeInferenceFunction()(node);
  }

  mutable std::map<const onnx::OpSchema*, onnx::OpSchema> guarded_;
  mutable std::string fault_;
};

}  // namespace

void infer_shapes(onnx::ModelProto& model) {
  const GuardedSchemas schemas;
  try {
    onnx::shape_inference::InferShapes(model, &schemas);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Models whose declared shapes are wrong run all the same. Types only enable rewrites, and the executor
    // checks the real ones, so what was inferred up to the conflict is enough.
  }
  if (!schemas.fault().empty()) fail_input("{}", schemas.fault());
}

}  // namespace qfuse::io
