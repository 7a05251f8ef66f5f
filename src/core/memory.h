#pragma once

#include <cstddef>
#include <memory>

namespace qfuse {

/// Zeroed bytes that start on a cache line. Never null, even for a size of 0.
std::shared_ptr<std::byte> allocate_bytes(std::size_t size);

}  // namespace qfuse
