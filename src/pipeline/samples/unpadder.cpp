#include "pipeline/samples/unpadder.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "metrics/errors.h"

namespace qfuse::pipeline {
namespace {

bool has_free_length(const ir::Value& input) {
  return input.type.shape && input.type.shape->size() >= 2 && !(*input.type.shape)[1].size;
}

/// The most ones that a row has, or 0 if the tensor is no mask.
std::int64_t masked_length(const Tensor& mask) {
  if (mask.rank() != 2) return 0;
  const std::vector<float> values = to_vector<float>(mask);
  std::int64_t longest = 0;
  for (auto row = values.begin(); row != values.end(); row += mask.shape()[1]) {
    const auto end = row + mask.shape()[1], padding = std::find_if(row, end, [](float value) { return value != 1; });
    if (std::any_of(padding, end, [](float value) { return value != 0; })) return 0;
    longest = std::max<std::int64_t>(longest, padding - row);
  }
  return longest;
}

Tensor leading_corner(const Tensor& tensor, const Shape& shape) {
  Tensor corner(tensor.type(), shape);
  copy_strided(tensor, 0, strides_of(tensor.shape()), corner);
  return corner;
}

}  // namespace

bool Unpadder::gives_the_same(const std::vector<Tensor>& whole, const std::vector<Tensor>& cut) const {
  constexpr double kSameDb = 60;
  runtime::Executor executor(model_, {engine_.isa, engine_.threads});
  const std::vector<Tensor> expected = executor.run(whole);
  try {
    return std::ranges::equal(expected, executor.run(cut), [](const Tensor& longer, const Tensor& shorter) {
      if (bits_of(longer.type()) < 8 || !std::ranges::equal(longer.shape(), shorter.shape(), std::greater_equal()))
        return false;
      metrics::ErrorAccumulator error;
      error.add(leading_corner(longer, shorter.shape()), shorter);
      return error.sqnr_db() > kSameDb;
    });
  } catch (const InputError&) {
    return false;  // the length is not as free as the model declares
  }
}

std::vector<Tensor> Unpadder::operator()(std::vector<Tensor> inputs) {
  const ir::Values& declared = model_.graph().inputs();
  for (std::size_t index = 0; index < inputs.size() && inputs.size() > 1; ++index) {
    const std::int64_t length = has_free_length(*declared[index]) ? masked_length(inputs[index]) : 0;
    if (length == 0 || length == inputs[index].shape()[1]) continue;
    std::vector<Tensor> cut = inputs;
    for (std::size_t other = 0; other < cut.size(); ++other) {
      Shape shape = cut[other].shape();
      if (!has_free_length(*declared[other]) || std::exchange(shape[1], length) != inputs[index].shape()[1]) continue;
      cut[other] = leading_corner(cut[other], shape);
    }
    if (!is_mask_.contains(index)) is_mask_[index] = gives_the_same(inputs, cut);
    if (is_mask_[index]) return cut;
  }
  return inputs;
}

}  // namespace qfuse::pipeline
