#pragma once

#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::runtime {

/// Lends buffers to tensors. A buffer is free again once no tensor shares it, so views need no bookkeeping, and a
/// run with the shapes of an earlier one finds all its buffers here.
class BufferPool {
 public:
  /// The elements are whatever the buffer held before.
  Tensor take(ElementType type, Shape shape);

  std::size_t total_bytes() const;

 private:
  struct Buffer {
    std::size_t size;
    std::shared_ptr<std::byte> bytes;
  };

  std::vector<Buffer> buffers_;  // from small to large
};

}  // namespace qfuse::runtime
