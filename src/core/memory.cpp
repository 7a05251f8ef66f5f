#include "core/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

namespace qfuse {
namespace {

constexpr std::size_t kSmallestMapped = std::size_t{64} << 10;
constexpr std::uint64_t kBigModelBytes = std::uint64_t{1} << 30, kSpareDiskBytes = 8 * kBigModelBytes;

struct Mapping {
  std::byte* start;
  std::size_t size;
  bool of_big_model;
};

/// The live mappings. Dropping the pages of any other memory would zero it.
struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, Mapping> by_start;
};

/// Shared, so that a tensor may outlive this file's statics.
const std::shared_ptr<Mappings>& mappings() {
  static const auto all = std::make_shared<Mappings>();
  return all;
}

std::optional<Mapping> mapping_of(const std::byte* address) {
  Mappings& all = *mappings();
  const std::scoped_lock lock(all.mutex);
  const auto next = all.by_start.upper_bound(address);
  if (next == all.by_start.begin()) return std::nullopt;
  const Mapping& before = std::prev(next)->second;
  return std::less()(address, before.start + before.size) ? std::optional(before) : std::nullopt;
}

std::shared_ptr<std::byte> map_file(int descriptor, std::size_t size, bool of_big_model) {
  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return nullptr;
  std::shared_ptr<std::byte> bytes(static_cast<std::byte*>(address), [size, all = mappings()](std::byte* start) {
    const std::scoped_lock lock(all->mutex);
    all->by_start.erase(start);
    munmap(start, size);
  });
  const std::scoped_lock lock(mappings()->mutex);
  mappings()->by_start[bytes.get()] = {bytes.get(), size, of_big_model};
  return bytes;
}

/// Null if the temporary folder cannot take the bytes and still leave room for others, the job's own output among them.
std::shared_ptr<std::byte> mapped_copy(std::span<const std::byte> bytes) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  if (error || space.available < bytes.size() + kSpareDiskBytes) return nullptr;
  const int descriptor = open_unnamed(folder);
  if (descriptor < 0) return nullptr;
  std::size_t done = 0;
  for (ssize_t written = 0; done < bytes.size(); done += written) {
    written = write(descriptor, &bytes[done], bytes.size() - done);
    if (written <= 0) break;
  }
  std::shared_ptr<std::byte> copy = done == bytes.size() ? map_file(descriptor, done, /*of_big_model=*/true) : nullptr;
  close(descriptor);
  return copy;
}

}  // namespace

int open_unnamed(const std::filesystem::path& folder) {
#ifdef O_TMPFILE
  if (const int unnamed = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600); unnamed >= 0) return unnamed;
#endif
  std::string name = folder / "qfuse-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor >= 0) unlink(name.c_str());
  return descriptor;
}

std::shared_ptr<std::byte> map_bytes(int descriptor, std::size_t size) {
  return map_file(descriptor, size, size >= kBigModelBytes);
}

void release_pages(std::span<const std::byte> bytes) {
  const std::optional<Mapping> mapping = mapping_of(bytes.data());
  if (!mapping || bytes.empty()) return;
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t offset = bytes.data() - mapping->start, first = offset / page * page;
  madvise(mapping->start + first, offset - first + bytes.size(), MADV_DONTNEED);
}

void release_pages(const Tensor& tensor) { release_pages({tensor.bytes(), tensor.byte_size()}); }

Tensor stored_like(const Tensor& source, Tensor derived) {
  release_pages(source);
  const std::optional<Mapping> mapping = mapping_of(source.bytes());
  if (!mapping || !mapping->of_big_model || derived.byte_size() < kSmallestMapped || mapping_of(derived.bytes()))
    return derived;
  std::shared_ptr<std::byte> copy = mapped_copy({derived.bytes(), derived.byte_size()});
  return copy ? Tensor(derived.type(), derived.shape(), std::move(copy)) : derived;
}

}  // namespace qfuse
