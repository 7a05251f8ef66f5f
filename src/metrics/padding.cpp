#include "metrics/padding.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/error.h"
#include "core/identical.h"
#include "metrics/deviation.h"

namespace qfuse::metrics {
namespace {

bool may_mark_padding(const Tensor& tensor) {
  if (tensor.rank() != 2 || bits_of(tensor.type()) < 8) return false;
  const std::vector<float> flags = to_vector<float>(tensor);
  const auto ones = std::ranges::count(flags, 1), zeros = std::ranges::count(flags, 0);
  if (ones == 0 || zeros == 0 || ones + zeros != std::ssize(flags)) return false;
  for (auto row = flags.begin(); row != flags.end(); row += tensor.shape()[1]) {
    const auto end = row + tensor.shape()[1];
    if (!std::is_sorted(row, end) && !std::is_sorted(row, end, std::greater())) return false;
  }
  return true;
}

bool has_positions_of(const Tensor& tensor, const Tensor& mask) {
  return tensor.rank() >= 2 && bits_of(tensor.type()) >= 8 &&
         std::equal(mask.shape().begin(), mask.shape().end(), tensor.shape().begin());
}

/// With the first position that the mask keeps in place of each that it does not.
Tensor with_other_padding(const Tensor& tensor, const Tensor& mask) {
  const std::vector<float> flags = to_vector<float>(mask);
  const std::size_t bytes = tensor.byte_size() / flags.size(), first = std::ranges::find(flags, 1) - flags.begin();
  Tensor changed = tensor.clone();
  for (std::size_t at = 0; at < flags.size(); ++at) {
    if (flags[at] == 0) std::copy_n(tensor.bytes() + first * bytes, bytes, changed.bytes() + at * bytes);
  }
  return changed;
}

/// Empty if this sample cannot show it.
std::optional<bool> hides_padding(const std::vector<Tensor>& inputs, std::size_t index, PaddingFinder::Run run) {
  constexpr double kUnchangedDb = 60;
  const Tensor& mask = inputs[index];
  std::vector<Tensor> changed = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i != index && has_positions_of(inputs[i], mask)) changed[i] = with_other_padding(inputs[i], mask);
  }
  if (std::ranges::equal(inputs, changed, are_identical)) return std::nullopt;
  try {
    return std::ranges::equal(run(inputs), run(changed), [&](const Tensor& before, const Tensor& after) {
      return !has_positions_of(before, mask) ||
             sqnr_between(without_padding(before, mask), without_padding(after, mask)) > kUnchangedDb;
    });
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

std::optional<Tensor> PaddingFinder::mask_of(const std::vector<Tensor>& inputs, Run run) {
  for (std::size_t index = 0; index < inputs.size() && inputs.size() > 1; ++index) {
    if (!may_mark_padding(inputs[index])) continue;
    if (!is_mask_.contains(index)) {
      const std::optional<bool> hides = hides_padding(inputs, index, run);
      if (!hides) continue;
      is_mask_[index] = *hides;
    }
    if (is_mask_[index]) return inputs[index];
  }
  return std::nullopt;
}

Tensor without_padding(const Tensor& tensor, const std::optional<Tensor>& mask) {
  if (!mask || !has_positions_of(tensor, *mask)) return tensor;
  const std::vector<float> flags = to_vector<float>(*mask);
  Shape shape = tensor.shape();
  shape[0] = 1;
  shape[1] = std::ranges::count(flags, 1);
  Tensor kept(tensor.type(), shape);
  const std::size_t bytes = tensor.byte_size() / flags.size();
  std::byte* target = kept.bytes();
  for (std::size_t at = 0; at < flags.size(); ++at) {
    if (flags[at] != 0) target = std::copy_n(tensor.bytes() + at * bytes, bytes, target);
  }
  return kept;
}

}  // namespace qfuse::metrics
