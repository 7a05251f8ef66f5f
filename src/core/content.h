#pragma once

#include <string_view>

#include "core/memory.h"
#include "core/noise.h"

namespace qfuse {

/// Mixes a tensor's bytes into a hash, which holds for this build only. Mapped pages are given back afterwards.
inline std::uint64_t with_content(std::uint64_t hash, const Tensor& tensor) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  hash = scrambled(hash, std::hash<std::string_view>{}(bytes) + (tensor.rank() > 0 ? tensor.shape()[0] : 0));
  release_pages(tensor);
  return hash;
}

}  // namespace qfuse
