#include "io/guarded_inference.h"

#include <onnx/shape_inference/implementation.h>

#include "core/convert.h"
#include "core/limits.h"
#include "io/proto.h"
#include "ir/op_traits.h"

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

/// An input whose stored values divide a length.
void expect_positive(const Context& node, std::size_t input, std::int64_t greatest = INT64_MAX) {
  const onnx::TensorProto* stored = input < node.getNumInputs() ? node.getInputData(input) : nullptr;
  if (!stored || (stored->data_type() != onnx::TensorProto::INT64 && stored->data_type() != onnx::TensorProto::INT32))
    return;
  for (const std::int64_t value : to_vector<std::int64_t>(read_tensor(*stored))) {
    if (value < 1 || value > greatest) fail_input("input {} cannot hold the length {}", input, value);
  }
}

/// These mean the same in every op that has them.
void check_attributes(const Context& node) {
  constexpr std::int64_t kGreatest = std::int64_t{1} << 30;
  for (const char* name : {"strides", "dilations", "kernel_shape", "group", "q_num_heads", "kv_num_heads"})
    expect_between(node, name, 1, kGreatest);
  for (const char* name : {"axis", "axes"})
    expect_between(node, name, -input_limits.tensor_rank, input_limits.tensor_rank);
  expect_between(node, "pads", -kGreatest, kGreatest);
  expect_between(node, "blocksize", 1, 65536);
  expect_between(node, "batch_dims", 0, input_limits.tensor_rank);
  expect_between(node, "num_scan_inputs", 1, static_cast<std::int64_t>(node.getNumInputs()));
  expect_between(node, "num_outputs", 1, static_cast<std::int64_t>(node.getNumOutputs()));
}

void check_inputs(const std::string& op, const Context& node) {
  if (op == "ConstantOfShape") expect_short(node, 0);
  if (op == "Expand" || op == "Reshape" || op == "Col2Im") expect_short(node, 1);
  if (op == "Col2Im") expect_positive(node, 2, 65535);  // their product must not wrap around to 0
  if (op == "STFT" || (op == "SplitToSequence" && shape_of(node, 1) && shape_of(node, 1)->dim_size() == 0))
    expect_positive(node, 1);
  if (op == "Conv" || op == "ConvTranspose" || op == "ConvInteger" || op == "DeformConv" || op == "QLinearConv") {
    const std::size_t weight = op == "QLinearConv" ? ir::traits_of(op).positions().weight.values : 1;
    expect_rank(node, weight, 3);
    expect_same_rank(node, weight, 0);
  }
}

/// Whether the op's stored inputs are lists, which may be empty. Other ops read their first element unchecked.
bool takes_empty_lists(const std::string& op) {
  constexpr std::string_view kOps[] = {"ConstantOfShape", "Expand",  "Pad",  "Reshape",  "Resize",
                                       "Slice",           "Squeeze", "Tile", "Unsqueeze"};
  return op.starts_with("Reduce") || std::ranges::count(kOps, op) > 0;
}

/// ONNX copies the types of all the values around a subgraph before it enters, which is quadratic in a model of many
/// Ifs. This shows it only those that the subgraph names.
class NarrowInferencer {
 public:
  NarrowInferencer(const onnx::shape_inference::InferenceContextImpl& node, onnx::GraphProto& graph)
      : outer_(*node.graphInferenceContext_),
        context_(types_, outer_.opset_imports, outer_.symbol_table, outer_.model_local_functions,
                 outer_.schema_registry, outer_.generated_shape_data_by_name, outer_.ir_version),
        inferencer_(graph, context_, node.options_) {
    take_types(graph);
  }

  onnx::GraphInferencer* get() { return &inferencer_; }

 private:
  void take_types(const onnx::GraphProto& graph) {
    const auto take = [&](const std::string& name) {
      const auto found = outer_.outer_scope_value_types_by_name->find(name);
      if (found != outer_.outer_scope_value_types_by_name->end()) types_.insert(*found);
    };
    for (const auto& output : graph.output()) take(output.name());
    for (const auto& node : graph.node()) {
      std::ranges::for_each(node.input(), take);
      for (const auto& attribute : node.attribute()) take_types(attribute.g());
    }
  }

  const onnx::shape_inference::GraphInferenceContext& outer_;
  std::unordered_map<std::string, onnx::TypeProto*> types_;
  onnx::shape_inference::GraphInferenceContext context_;
  onnx::shape_inference::GraphInferencerImpl inferencer_;
};

/// Gives a required input of unknown type an empty type in place of null, which some ops do not test for, and hides the
/// data of an empty input from the ops that expect an element.
class SafeContext : public Context {
 public:
  SafeContext(const onnx::OpSchema& schema, Context& node)
      : schema_(schema), node_(node), shows_empty_(takes_empty_lists(schema.Name())) {}

  // NOLINTBEGIN(readability-identifier-naming)
  const onnx::TypeProto* getInputType(std::size_t index) const override {
    const onnx::TypeProto* type = node_.getInputType(index);
    const auto& formals = schema_.inputs();
    if (type || formals.empty()) return type;
    const bool optional = formals[std::min(index, formals.size() - 1)].GetOption() == onnx::OpSchema::Optional;
    return optional ? nullptr : &unknown_;
  }

  const onnx::TensorProto* getInputData(std::size_t index) const override {
    const onnx::TensorProto* data = node_.getInputData(index);
    return data && !shows_empty_ && std::ranges::count(data->dims(), 0) > 0 ? nullptr : data;
  }

  /// STFT's inference assumes another default than the specification's.
  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const onnx::AttributeProto* given = node_.getAttribute(name);
    if (given || name != "onesided" || schema_.Name() != "STFT") return given;
    return &schema_.attributes().at(name).default_value;
  }

  std::size_t getNumInputs() const override { return node_.getNumInputs(); }
  bool hasInput(std::size_t index) const override { return node_.hasInput(index); }

  std::size_t getNumOutputs() const override { return node_.getNumOutputs(); }
  onnx::TypeProto* getOutputType(std::size_t index) override { return node_.getOutputType(index); }
  bool hasOutput(std::size_t index) override { return node_.hasOutput(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& name) override {
    const auto* own = dynamic_cast<const onnx::shape_inference::InferenceContextImpl*>(&node_);
    if (!own || !own->graphInferenceContext_ || !own->graphProtoAttributesByName_.contains(name))
      return node_.getGraphAttributeInferencer(name);
    return subgraphs_.try_emplace(name, *own, *own->graphProtoAttributesByName_.at(name)).first->second.get();
  }
  const onnx::SparseTensorProto* getInputSparseData(std::size_t index) const override {
    return node_.getInputSparseData(index);
  }
  const onnx::TensorShapeProto* getSymbolicInput(std::size_t index) const override {
    return node_.getSymbolicInput(index);
  }
  std::string getDisplayName() const override { return node_.getDisplayName(); }
  // NOLINTEND(readability-identifier-naming)

 private:
  const onnx::OpSchema& schema_;
  Context& node_;
  bool shows_empty_;
  onnx::TypeProto unknown_;
  std::map<std::string, NarrowInferencer> subgraphs_;
};

class GuardedSchemas : public onnx::ISchemaRegistry {
 public:
  explicit GuardedSchemas(MisfitHandler on_misfit = {}) : on_misfit_(std::move(on_misfit)) {}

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
    SafeContext safe(schema, node);
    try {
      schema.GetTypeAndShapeInferenceFunction()(safe);
    } catch (const onnx::InferenceError& error) {
      if (on_misfit_ && std::string_view(error.what()).starts_with("[ShapeInferenceError]")) on_misfit_(safe);
      throw;
    }
  }

  MisfitHandler on_misfit_;
  mutable std::map<const onnx::OpSchema*, onnx::OpSchema> guarded_;
  mutable std::string fault_;
};

void infer(onnx::ModelProto& model, const MisfitHandler& on_misfit, bool follows_sizes) {
  const GuardedSchemas schemas(on_misfit);
  try {
    onnx::shape_inference::InferShapes(model, &schemas, onnx::ShapeInferenceOptions(false, 0, follows_sizes));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Models whose declared shapes are wrong run all the same. Types only enable rewrites, and the executor
    // checks the real ones, so what was inferred up to the conflict is enough.
  }
  if (!schemas.fault().empty()) fail_input("{}", schemas.fault());
}

}  // namespace

void infer_shapes(onnx::ModelProto& model, const MisfitHandler& on_misfit) { infer(model, on_misfit, false); }

void infer_computed_shapes(onnx::ModelProto& model) { infer(model, {}, true); }

void check_types(onnx::ModelProto model) {
  const GuardedSchemas schemas;
  try {
    onnx::shape_inference::InferShapes(model, &schemas,
                                       onnx::ShapeInferenceOptions(/*check_type_val=*/true, /*strict_mode_val=*/1));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail_input("{}", error.what());
  }
}

}  // namespace qfuse::io
