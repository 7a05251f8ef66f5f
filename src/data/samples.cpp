#include "data/samples.h"

#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "data/decoder_past.h"

namespace qfuse::data {
namespace {

/// Throws InputError where more than precision would be lost.
Tensor with_input_type(const ir::Value& input, const Tensor& tensor) {
  const ElementType type = input.type.element;
  if (type == ElementType::undefined) fail_unsupported("input \"{}\" is not a tensor", input.name());
  if (tensor.type() == type) return tensor;
  const std::string mismatch =
      text("input \"{}\": expected elements of type {}, found {}", input.name(), type, tensor.type());
  if (bits_of(type) == 0) fail_input("{}", mismatch);
  if (tensor.type() == ElementType::uint8 && is_floating(type))
    fail_input("{}; if these are pixels, normalize them as the model expects, and save them as {}", mismatch, type);
  Tensor result = converted(tensor, type);
  const std::vector<double> before = to_vector<double>(tensor), after = to_vector<double>(result);
  const bool may_round = is_floating(type);
  for (std::size_t i = 0; i < before.size(); ++i) {
    const bool kept = may_round ? std::isfinite(after[i]) == std::isfinite(before[i]) : after[i] == before[i];
    if (!kept) fail_input("{}, and {} cannot hold the value {}", mismatch, type, before[i]);
  }
  return result;
}

[[noreturn]] void fail_names(const ir::Values& needed, const Sample& sample) {
  std::vector<std::string> expected, found;
  for (const ir::Value* input : needed) expected.push_back(text("\"{}\"", input->name()));
  for (const auto& [name, tensor] : sample) found.push_back(name.empty() ? "one without a name" : text("\"{}\"", name));
  fail_input("expected an array for each model input ({}), found {}", listed(expected),
             found.empty() ? "none" : listed(found));
}

}  // namespace

std::string dims_text(const std::vector<ir::Dim>& dims) {
  std::vector<std::string> words;
  words.reserve(dims.size());
  for (const ir::Dim& dim : dims) {
    const std::string free = dim.symbol.empty() ? "?" : dim.symbol;
    words.push_back(dim.size ? std::to_string(*dim.size) : free);
  }
  return text("[{}]", listed(words));
}

std::optional<Shape> fitted_shape(const ir::ValueType& input, Shape shape) {
  if (!input.shape) return shape;
  if (shape.size() + 1 == input.shape->size()) shape.insert(shape.begin(), 1);
  const auto fits = [](const ir::Dim& dim, std::int64_t size) { return dim.size.value_or(size) == size; };
  return std::ranges::equal(*input.shape, shape, fits) ? std::optional(shape) : std::nullopt;
}

Sample without_surplus(const ir::Graph& graph, Sample sample, const Note& note) {
  Sample taken;
  for (const ir::Value* input : graph.inputs()) taken.insert(sample.extract(input->name()));
  if (sample.empty()) return taken;
  const auto is_given = [&](const ir::Value* input) { return taken.contains(input->name()); };
  if (taken.empty() || !std::ranges::all_of(inputs_without_past(graph), is_given)) {
    taken.merge(sample);
    return taken;
  }
  note(text("The model has no input \"{}\", so that array is left out{}.", sample.begin()->first,
            sample.size() > 1 ? text(", like {} more", sample.size() - 1) : ""));
  return taken;
}

Sample match_inputs(const ir::Graph& graph, const Sample& sample, const Note& note) {
  const ir::Values needed = sample.size() == graph.inputs().size() ? graph.inputs() : inputs_without_past(graph);
  // The second is what numpy.savez calls an array that it got without a name.
  const bool nameless = sample.size() == 1 && needed.size() == 1 && (sample.contains("") || sample.contains("arr_0"));
  Sample matched;
  for (const ir::Value* input : graph.inputs()) {
    const auto found = nameless && input == needed[0] ? sample.begin() : sample.find(input->name());
    if (found == sample.end()) {
      if (std::ranges::count(needed, input) > 0) fail_names(needed, sample);
      continue;
    }
    const ElementType given = found->second.type();
    matched[input->name()] = with_input_type(*input, found->second);
    if (note && given != input->type.element)
      note(text("Converted {} data to {}, which the model takes.", given, input->type.element));
  }
  if (matched.size() != sample.size()) fail_names(inputs_without_past(graph), sample);
  return matched;
}

std::vector<Tensor> fit_sample(const ir::Graph& graph, const Sample& sample) {
  Sample matched = match_inputs(graph, sample);
  add_empty_past(graph, matched);
  std::vector<Tensor> tensors;
  for (const ir::Value* input : graph.inputs()) {
    const Tensor& tensor = matched.at(input->name());
    const std::optional<Shape> shape = fitted_shape(input->type, tensor.shape());
    if (!shape) {
      fail_input("input \"{}\": expected samples of shape {}, found {}", input->name(),
                 dims_text(input->type.shape.value_or(std::vector<ir::Dim>{})), shape_text(tensor.shape()));
    }
    tensors.push_back(tensor.reshaped(*shape));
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

}  // namespace qfuse::data
