// Tensors that are mapped from files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "core/allocation.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// The descriptor of a new file that no kill can leave behind, or a negative number. Where the file system has no
/// O_TMPFILE, it has a name for a moment, while it is still empty.
int open_unnamed(const std::filesystem::path& folder);

/// The first `size` bytes of an open file, read-only. They take memory only once they are read, and the file must
/// not be changed in place while they live. Null if the file cannot be mapped.
std::shared_ptr<std::byte> map_bytes(int descriptor, std::size_t size);

/// Gives back the memory that reading mapped bytes took. They stay valid, and come from the file again when they are
/// next read. Does nothing to bytes that are not mapped, so it is safe for any tensor.
void release_pages(std::span<const std::byte> bytes);
void release_pages(const Tensor& tensor);

/// For a weight that is computed from another, such as its transpose. Releases the pages of `source`. If that is mapped
/// from a gigabyte or more, `derived` moves to an unnamed temporary file and is mapped too, so that rewriting every
/// weight of a big model does not pull it into memory. Without room for the file, `derived` is returned as it is.
Tensor stored_like(const Tensor& source, Tensor derived);

}  // namespace qfuse
