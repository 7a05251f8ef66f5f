// Keeps tensors for later passes: in memory up to a budget, and beyond it in a temporary file that has no name.
#pragma once

#include <map>
#include <memory>

#include "qfuse/tensor.h"

namespace qfuse::calibrate {

class Spool {
  class Entry;

 public:
  /// Copies share the stored tensor, and the last one frees its space. None may outlive the spool.
  class Handle {
   public:
    Tensor get() const;

   private:
    friend class Spool;
    std::shared_ptr<const Entry> entry_;
  };

  explicit Spool(std::size_t memory_budget) : memory_left_(memory_budget) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  /// Keeps the tensor's own elements where it can, so the caller must not change them afterwards.
  /// Throws InputError if the disk is full.
  Handle put(Tensor tensor);
  /// For a tensor that will change.
  Handle put_copy(const Tensor& tensor);

 private:
  /// Writes the bytes to a free stretch of the file, and returns its size and offset.
  std::pair<std::size_t, std::size_t> write(std::span<const std::byte> bytes);
  void read(std::size_t offset, std::span<std::byte> bytes) const;

  std::size_t memory_left_;
  int file_ = -1;
  std::size_t file_size_ = 0;
  std::multimap<std::size_t, std::size_t> free_stretches_;  // offsets by size
};

/// The tensors of one sample.
using Spooled = std::vector<Spool::Handle>;

Spooled put_all(Spool& spool, std::vector<Tensor> tensors);
std::vector<Tensor> get_all(const Spooled& handles);

}  // namespace qfuse::calibrate
