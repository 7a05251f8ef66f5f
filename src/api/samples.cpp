#include "api/samples.h"

#include "core/shape.h"

namespace qfuse {
namespace {

std::string dims_text(const std::vector<ir::Dim>& dims) {
  std::vector<std::string> words;
  words.reserve(dims.size());
  for (const ir::Dim& dim : dims) {
    const std::string free = dim.symbol.empty() ? "?" : dim.symbol;
    words.push_back(dim.size ? std::to_string(*dim.size) : free);
  }
  return text("[{}]", listed(words));
}

Tensor fit_tensor(const ir::Value& input, const Tensor& tensor) {
  const ir::ValueType& expected = input.type;
  if (expected.element == ElementType::undefined) fail_unsupported("input \"{}\" is not a tensor", input.name());
  if (tensor.type() != expected.element) {
    fail_input("input \"{}\": expected elements of type {}, found {}", input.name(), expected.element, tensor.type());
  }
  if (!expected.shape) return tensor;
  Shape shape = tensor.shape();
  if (shape.size() + 1 == expected.shape->size()) shape.insert(shape.begin(), 1);
  const auto fits = [](const ir::Dim& dim, std::int64_t size) { return dim.size.value_or(size) == size; };
  if (!std::ranges::equal(*expected.shape, shape, fits)) {
    fail_input("input \"{}\": expected samples of shape {}, found {}", input.name(), dims_text(*expected.shape),
               shape_text(tensor.shape()));
  }
  return tensor.reshaped(shape);
}

[[noreturn]] void fail_names(const ir::Graph& graph, const Sample& sample) {
  std::vector<std::string> expected, found;
  for (const ir::Value* input : graph.inputs()) expected.push_back(text("\"{}\"", input->name()));
  for (const auto& [name, tensor] : sample) found.push_back(name.empty() ? "one without a name" : text("\"{}\"", name));
  fail_input("expected an array for each model input ({}), found {}", listed(expected),
             found.empty() ? "none" : listed(found));
}

}  // namespace

std::vector<Tensor> fit_sample(const ir::Graph& graph, const Sample& sample) {
  if (sample.size() != graph.inputs().size()) fail_names(graph, sample);
  std::vector<Tensor> tensors;
  for (const ir::Value* input : graph.inputs()) {
    const auto found = sample.find(sample.size() == 1 && sample.contains("") ? "" : input->name());
    if (found == sample.end()) fail_names(graph, sample);
    tensors.push_back(fit_tensor(*input, found->second));
  }
  return tensors;
}

Sample name_outputs(const ir::Graph& graph, const std::vector<Tensor>& outputs) {
  Sample named;
  for (std::size_t i = 0; i < outputs.size(); ++i) named[graph.outputs()[i]->name()] = outputs[i];
  return named;
}

std::size_t for_each_sample(DataSource& data, std::string_view stage, const Progress& progress,
                            FunctionRef<void(const Sample&)> visit) {
  std::size_t count = 0;
  while (const std::optional<Sample> sample = data.next()) {
    try {
      visit(*sample);
    } catch (...) {
      rethrow_in(data.name());
    }
    ++count;
    if (progress) progress(stage, count, data.size());
  }
  if (count == 0) fail_input("{}: expected at least one sample, found none", data.name());
  return count;
}

}  // namespace qfuse
