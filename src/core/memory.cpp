#include "core/memory.h"

#include <cstring>
#include <new>

namespace qfuse {

std::shared_ptr<std::byte> allocate_bytes(std::size_t size) {
  static constexpr std::align_val_t kCacheLine{64};
  auto* bytes = static_cast<std::byte*>(::operator new(size, kCacheLine));
  std::memset(bytes, 0, size);
  return {bytes, [](std::byte* owned) { ::operator delete(owned, kCacheLine); }};
}

}  // namespace qfuse
