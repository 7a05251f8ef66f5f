#include "data/batches.h"

#include "core/error.h"
#include "core/identical.h"
#include "core/rows.h"
#include "core/shape.h"
#include "data/samples.h"

namespace qfuse::data {
namespace {

/// The tensor's shape as one row of a batch of `size`, if the input takes such a batch.
std::optional<Shape> shape_as_row(const ir::Value& input, const Tensor& tensor, std::int64_t size) {
  ir::ValueType row = input.type;
  if (!row.shape || row.shape->empty() || row.shape->front().size.value_or(size) != size) return std::nullopt;
  row.shape->front().size = 1;
  return fitted_shape(row, tensor.shape());
}

/// A state of [2, batch, width] that was saved without its batch axis looks like one row of a batch of two. But then
/// another input's first axis is free.
bool may_lack_later_axis(const ir::Graph& graph, const ir::Value& input, const Tensor& tensor) {
  const auto has_free_batch = [](const ir::Value* other) {
    return other->rank() > 1 && !other->type.shape->front().size;
  };
  if (std::ranges::none_of(graph.inputs(), has_free_batch) || input.rank() != tensor.rank() + 1) return false;
  for (std::ptrdiff_t axis = 1; axis <= std::ssize(tensor.shape()); ++axis) {
    Shape shape = tensor.shape();
    shape.insert(shape.begin() + axis, 1);
    if (fitted_shape(input.type, shape)) return true;
  }
  return false;
}

/// An input without the batch axis, such as a threshold, serves the whole batch.
Tensor join_input(const ir::Value& input, const std::vector<Sample>& samples, const Batch& batch) {
  const Tensor& first = samples[0].at(input.name());
  const auto size = static_cast<std::int64_t>(batch.size);
  const std::optional<Shape> shape = shape_as_row(input, first, size);
  std::vector<Tensor> rows;
  for (std::size_t row = 0; row < batch.size; ++row) {
    const std::size_t i = row % samples.size();
    if (!samples[i].contains(input.name())) fail_input("{}: it lacks the input \"{}\"", batch.names[i], input.name());
    const Tensor& tensor = samples[i].at(input.name());
    if (shape ? shape_as_row(input, tensor, size) != shape : tensor.shape() != first.shape()) {
      fail_input("{}: input \"{}\" has the shape {}, and cannot share a batch with the {} of {}", batch.names[i],
                 input.name(), shape_text(tensor.shape()), shape_text(first.shape()), batch.names[0]);
    }
    if (!shape && !have_same_bytes(tensor, first)) {
      fail_input("{}: input \"{}\" has no batch axis, so it has to equal that of {}", batch.names[i], input.name(),
                 batch.names[0]);
    }
    if (shape) rows.push_back(tensor.reshaped(*shape));
  }
  return shape ? join_rows(rows) : first;
}

}  // namespace

std::size_t batch_size_for(const ir::Graph& graph, const Sample& sample) {
  for (const ir::Value* input : graph.inputs()) {
    const auto found = sample.find(input->name());
    if (found == sample.end() || fitted_shape(input->type, found->second.shape())) continue;
    if (!input->type.shape || input->type.shape->empty()) return 1;
    const std::int64_t size = input->type.shape->front().size.value_or(1);
    return size > 1 && shape_as_row(*input, found->second, size) && !may_lack_later_axis(graph, *input, found->second)
               ? size
               : 1;
  }
  return 1;
}

Sample join_batch(const ir::Graph& graph, const std::vector<Sample>& samples, const Batch& batch) {
  Sample joined;
  for (const ir::Value* input : graph.inputs()) {
    if (samples[0].contains(input->name())) joined[input->name()] = join_input(*input, samples, batch);
  }
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (samples[i].size() != joined.size())
      fail_input("{}: it has more arrays than {}", batch.names[i], batch.names[0]);
  }
  return joined;
}

std::vector<Sample> split_batch(const Sample& outputs, const std::optional<Batch>& batch) {
  if (!batch) return {outputs};
  std::vector<Sample> samples(batch->names.size());
  for (const auto& [name, tensor] : outputs) {
    if (tensor.rank() == 0 || tensor.shape()[0] != static_cast<std::int64_t>(batch->size)) {
      fail_unsupported(
          "output \"{}\" has the shape {}, which cannot be split among a batch of {}; store whole batches "
          "as the samples",
          name, shape_text(tensor.shape()), batch->size);
    }
    for (std::int64_t i = 0; i < std::ssize(samples); ++i) samples[i][name] = copy_row(tensor, i);
  }
  return samples;
}

}  // namespace qfuse::data
