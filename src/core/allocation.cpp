#include "core/allocation.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "core/allocation_cap.h"

namespace qfuse {
namespace {

constexpr std::size_t kCacheLine = 64, kHugePage = std::size_t{2} << 20;

/// Aligned by hand. glibc's aligned allocator looks for more room than it later frees, so a freed block does not fit
/// the next one of its size, and the heap grows with each.
std::shared_ptr<std::byte> large_block(std::size_t size) {
  const std::size_t alignment = size < kHugePage ? kCacheLine : kHugePage;
  std::size_t space = size + alignment;
  const std::shared_ptr<void> owner(::operator new(space), [](void* owned) { ::operator delete(owned); });
  void* bytes = owner.get();
  std::align(alignment, size, bytes, space);
#ifdef MADV_HUGEPAGE
  // Faulting small pages in takes longer than packing the weights that fill them.
  if (size >= kHugePage) madvise(bytes, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {owner, static_cast<std::byte*>(bytes)};
}

/// A small block has no slack, so that a sanitizer sees any overrun.
std::shared_ptr<std::byte> fresh_block(std::size_t size) {
  constexpr std::size_t kSmallestLarge = std::size_t{64} << 10;
  if (size >= kSmallestLarge) return large_block(size);
  return {static_cast<std::byte*>(::operator new(size, std::align_val_t{kCacheLine})),
          [](std::byte* owned) { ::operator delete(owned, std::align_val_t{kCacheLine}); }};
}

thread_local std::shared_ptr<BlockReuse::Blocks> reused_blocks;

}  // namespace

struct BlockReuse::Blocks {
  using BySize = std::multimap<std::size_t, std::shared_ptr<std::byte>>;

  /// A free block that is not much larger. Otherwise a new one, for which the smallest free ones give way.
  BySize::node_type take(std::size_t size) {
    const std::scoped_lock lock(mutex);
    if (const auto fitting = free.lower_bound(size); fitting != free.end() && fitting->first <= size + size / 2)
      return free.extract(fitting);
    for (std::size_t freed = 0; freed < size && !free.empty();) freed += free.extract(free.begin()).key();
    return free.extract(free.emplace(size, fresh_block(size)));
  }

  std::mutex mutex;  // any thread may drop a block
  BySize free;
};

BlockReuse::BlockReuse() : outer_(std::exchange(reused_blocks, std::make_shared<Blocks>())) {}

BlockReuse::~BlockReuse() { reused_blocks = std::move(outer_); }

std::shared_ptr<std::byte> allocate_unset(std::size_t size) {
  constexpr std::size_t kSmallestReused = std::size_t{1} << 20;
  AllocationCap::check(size);
  if (size < kSmallestReused || !reused_blocks) return fresh_block(size);
  auto block = std::make_shared<BlockReuse::Blocks::BySize::node_type>(reused_blocks->take(size));
  return {block->mapped().get(), [block, owner = std::weak_ptr(reused_blocks)](std::byte*) {
            const auto blocks = owner.lock();
            if (!blocks) return;
            const std::scoped_lock lock(blocks->mutex);
            blocks->free.insert(std::move(*block));
          }};
}

std::shared_ptr<std::byte> allocate_bytes(std::size_t size) {
  std::shared_ptr<std::byte> bytes = allocate_unset(size);
  std::memset(bytes.get(), 0, size);
  return bytes;
}

}  // namespace qfuse
