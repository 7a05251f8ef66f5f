#pragma once

#include <cstddef>
#include <memory>

namespace qfuse::kernels {

/// As allocate_bytes(), but blocks of middling size share huge pages. Weights that stream past once per run would
/// otherwise miss the TLB every 4 KB, where the CPU's prefetchers stop too.
std::shared_ptr<std::byte> allocate_streamed(std::size_t size);

}  // namespace qfuse::kernels
