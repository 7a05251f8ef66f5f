// The positions that only fill a batch. Nobody reads their results, so they are not judged.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/function_ref.h"
#include "qfuse/tensor.h"

namespace qfuse::metrics {

/// An input counts as a mask if each of its rows is ones with zeros at one end, and a trial shows that what stands at
/// the zeros has no effect on the results at the ones.
class PaddingFinder {
 public:
  using Run = FunctionRef<std::vector<Tensor>(const std::vector<Tensor>&)>;

  /// Empty if the sample has no padding.
  std::optional<Tensor> mask_of(const std::vector<Tensor>& inputs, Run run);

 private:
  std::map<std::size_t, bool> is_mask_;  // by input, once it was tried
};

/// For a tensor whose first axes are the mask's: the positions that it keeps, as a batch of one. Any other as it is.
Tensor without_padding(const Tensor& tensor, const std::optional<Tensor>& mask);

}  // namespace qfuse::metrics
