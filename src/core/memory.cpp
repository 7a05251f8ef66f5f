#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <new>

namespace qfuse {
namespace {

constexpr std::size_t kCacheLine = 64, kHugePage = std::size_t{2} << 20;

/// The live mappings. Dropping the pages of any other memory would zero it.
struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, std::size_t> size_by_start;
};

/// Shared, so that a tensor may outlive this file's statics.
const std::shared_ptr<Mappings>& mappings() {
  static const auto all = std::make_shared<Mappings>();
  return all;
}

}  // namespace

std::shared_ptr<std::byte> allocate_bytes(std::size_t size) {
  const std::align_val_t alignment{size < kHugePage ? kCacheLine : kHugePage};
  auto* bytes = static_cast<std::byte*>(::operator new(size, alignment));
#ifdef MADV_HUGEPAGE
  // Faulting small pages in takes longer than packing the weights that fill them.
  if (size >= kHugePage) madvise(bytes, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  std::memset(bytes, 0, size);
  return {bytes, [alignment](std::byte* owned) { ::operator delete(owned, alignment); }};
}

std::shared_ptr<std::byte> map_bytes(int descriptor, std::size_t size) {
  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  std::shared_ptr<std::byte> bytes(static_cast<std::byte*>(address), [size, all = mappings()](std::byte* start) {
    const std::scoped_lock lock(all->mutex);
    all->size_by_start.erase(start);
    munmap(start, size);
  });
  const std::scoped_lock lock(mappings()->mutex);
  mappings()->size_by_start[bytes.get()] = size;
  return bytes;
}

void release_pages(std::span<const std::byte> bytes) {
  Mappings& all = *mappings();
  const std::scoped_lock lock(all.mutex);
  const auto next = all.size_by_start.upper_bound(bytes.data());
  if (bytes.empty() || next == all.size_by_start.begin()) return;
  const auto& [start, size] = *std::prev(next);
  if (!std::less()(bytes.data(), start + size)) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t offset = bytes.data() - start, first = offset / page * page;
  madvise(const_cast<std::byte*>(start) + first, offset - first + bytes.size(), MADV_DONTNEED);
}

void release_pages(const Tensor& tensor) { release_pages({tensor.bytes(), tensor.byte_size()}); }

}  // namespace qfuse
