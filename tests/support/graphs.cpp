#include "support/graphs.h"

#include <cmath>

#include "core/convert.h"
#include "data/samples.h"
#include "io/onnx_file.h"
#include "runtime/executor.h"
#include "runtime/lowering.h"
#include "runtime/registry.h"
#include "support/random.h"

namespace qfuse::testing {
namespace {

Shape concrete_shape(const ir::Value& value) {
  Shape shape;
  for (const ir::Dim& dim : value.type.shape.value_or(std::vector<ir::Dim>{})) shape.push_back(dim.size.value_or(2));
  return shape;
}

}  // namespace

ir::Model parse_graph(const std::string& graph, const std::vector<std::string>& weights, int opset) {
  ir::Model model = io::parse_model(
      text(R"(<ir_version: 9, opset_import: ["" : {}, "com.microsoft" : 1, "custom" : 1]> {})", opset, graph));
  Random random(7);
  ir::Values inputs = model.graph().inputs();
  for (const std::string& name : weights) {
    const ir::Value* weight = model.find_value(name);
    model.make_constant(*weight, random.tensor(concrete_shape(*weight), 0.3F));
    std::erase(inputs, weight);
  }
  model.set_graph_inputs(model.graph(), inputs);
  return model;
}

ir::Model rewritten(const ir::Model& model, std::initializer_list<ir::Rule> rules) {
  ir::Model copy = model.clone();
  ir::rewrite(copy, rules);
  return copy;
}

std::string ops_of(const ir::Model& model) {
  std::string ops;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { ops += (ops.empty() ? "" : " ") + node.op(); });
  return ops;
}

const ir::Node& first_node(const ir::Model& model, std::string_view op) {
  const auto found = std::ranges::find(model.graph().nodes(), op, &ir::Node::op);
  ensure(found != model.graph().nodes().end(), "the graph has the op");
  return *found;
}

std::string refusal(const ir::Model& model, ir::Rule rule) {
  ir::Model copy = model.clone();
  const ir::Refusals refusals = ir::rewrite(copy, {rule});
  return refusals.size() == 1 && ops_of(copy) == ops_of(model) ? refusals.begin()->second : "";
}

Sample random_sample(const ir::Model& model, std::uint64_t seed) {
  Random random(seed);
  Sample sample;
  for (const ir::Value* input : model.graph().inputs()) {
    Tensor& tensor = sample[input->name()] = Tensor(input->type.element, concrete_shape(*input));
    if (tensor.type() == ElementType::float32) {
      tensor = random.tensor(tensor.shape());
    } else {
      std::ranges::copy(random.bytes(tensor.byte_size()), tensor.bytes());
    }
  }
  return sample;
}

Sample run_literally(const ir::Model& model, const Sample& inputs) {
  Sample values = inputs, outputs;
  const auto tensor_of = [&](const ir::Value* value) {
    return value->constant() ? value->constant() : &values.at(value->name());
  };
  for (const ir::Node& node : model.graph().nodes()) {
    std::vector<const Tensor*> operands;
    for (const ir::Value* input : node.inputs()) operands.push_back(input ? tensor_of(input) : nullptr);
    const std::vector<Tensor> results = runtime::evaluate(node, operands);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (node.output(i)) values[node.output(i)->name()] = results[i];
    }
  }
  for (const ir::Value* output : model.graph().outputs()) outputs[output->name()] = *tensor_of(output);
  return outputs;
}

Sample run_executor(const ir::Model& model, const Sample& inputs, const std::string& isa, int threads) {
  return data::name_outputs(model.graph(),
                            runtime::Executor(model, {isa, threads}).run(data::fit_sample(model.graph(), inputs)));
}

double distance(const Sample& left, const Sample& right) {
  double greatest = left.size() == right.size() ? 0 : INFINITY;
  for (const auto& [name, tensor] : left) {
    if (!right.contains(name) || right.at(name).shape() != tensor.shape()) return INFINITY;
    const std::vector<double> a = to_vector<double>(tensor), b = to_vector<double>(right.at(name));
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (std::isnan(a[i] - b[i])) return INFINITY;
      greatest = std::max(greatest, std::abs(a[i] - b[i]));
    }
  }
  return greatest;
}

double distance(const ir::Model& left, const ir::Model& right) {
  const Sample sample = random_sample(left);
  return distance(run_literally(left, sample), run_literally(right, sample));
}

ir::Model lowered(const ir::Model& model) {
  ir::Model copy = model.clone();
  runtime::lower(copy);
  return copy;
}

}  // namespace qfuse::testing
