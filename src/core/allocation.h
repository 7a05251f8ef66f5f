#pragma once

#include <cstddef>
#include <memory>

namespace qfuse {

/// Zeroed bytes that start on a cache line. Never null, even for a size of 0.
std::shared_ptr<std::byte> allocate_bytes(std::size_t size);

/// The same with any contents.
std::shared_ptr<std::byte> allocate_unset(std::size_t size);

/// While it lives, the large blocks that this thread allocates serve again once they are freed, since fresh pages cost
/// more than most of what is done with them. It holds no more than was in use at one time.
class BlockReuse {
 public:
  struct Blocks;

  BlockReuse();
  BlockReuse(const BlockReuse&) = delete;
  BlockReuse& operator=(const BlockReuse&) = delete;
  ~BlockReuse();

 private:
  std::shared_ptr<Blocks> outer_;
};

}  // namespace qfuse
