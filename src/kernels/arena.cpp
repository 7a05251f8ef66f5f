#include "kernels/arena.h"

#include <atomic>
#include <cstring>
#include <utility>

#include "core/memory.h"

namespace qfuse::kernels {

std::shared_ptr<std::byte> allocate_streamed(std::size_t size) {
  constexpr std::size_t kSmallest = std::size_t{128} << 10, kLargest = std::size_t{5} << 19,
                        kChunk = std::size_t{8} << 20;
  if (size < kSmallest || size > kLargest) return allocate_bytes(size);
  // A chunk lives as long as any of its blocks, or until its thread needs a new one.
  thread_local std::shared_ptr<std::byte> chunk;
  thread_local std::size_t used = 0;
  size = (size + 63) / 64 * 64;
  if (chunk.use_count() == 1) {
    std::atomic_thread_fence(std::memory_order_acquire);  // another thread may have freed the last block
    std::memset(chunk.get(), 0, std::exchange(used, 0));
  }
  if (!chunk || used + size > kChunk) {
    chunk = allocate_bytes(kChunk);
    used = 0;
  }
  // The block counts its own users, which an aliasing pointer would not.
  return {chunk.get() + std::exchange(used, used + size), [owner = chunk](std::byte*) {}};
}

}  // namespace qfuse::kernels
