#include "calibrate/spool.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "core/element_type.h"
#include "core/memory.h"
#include "core/sequence.h"
#include "core/shape.h"

namespace qfuse::calibrate {
namespace {

std::filesystem::path temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen && *chosen != 0 ? chosen : "/tmp";
}

[[noreturn]] void fail_file() {
  const std::string cause = std::generic_category().message(errno);
  fail_input("{}: cannot hold the job's temporary data: {}; set TMPDIR to another folder", temporary_folder().string(),
             cause);
}

/// Repeats a pread or pwrite until all is moved.
template <class Byte, class Move>
void move_all(int file, std::span<Byte> bytes, std::size_t offset, Move move) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = move(file, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_file();
    done += count;
  }
}

}  // namespace

class Spool::Entry {
 public:
  Entry(Spool& spool, Tensor tensor) : spool_(spool), type_(tensor.type()), shape_(tensor.shape()) {
    // A sequence has no bytes of its own to write.
    const std::size_t size = bits_of(type_) == 0 ? 0 : tensor.byte_size();
    if (size > spool.memory_left_) {
      stretch_ = spool.write({tensor.bytes(), size});
      return;
    }
    spool.memory_left_ -= memory_ = size;
    tensor_ = std::move(tensor);
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;

  ~Entry() {
    spool_.memory_left_ += memory_;
    if (stretch_.first > 0) spool_.free_stretches_.insert(stretch_);
  }

  Tensor get() const {
    if (stretch_.first == 0) return tensor_;
    Tensor tensor(type_, shape_, allocate_unset(byte_size_of(type_, element_count(shape_))));
    spool_.read(stretch_.second, {tensor.bytes(), tensor.byte_size()});
    return tensor;
  }

 private:
  Spool& spool_;
  ElementType type_;
  Shape shape_;
  Tensor tensor_;
  std::size_t memory_ = 0;
  std::pair<std::size_t, std::size_t> stretch_;
};

Tensor Spool::Handle::get() const { return entry_->get(); }

Spool::~Spool() {
  if (file_ >= 0) close(file_);
}

Spool::Handle Spool::put(Tensor tensor) {
  Handle handle;
  handle.entry_ = std::make_shared<Entry>(*this, std::move(tensor));
  return handle;
}

Spool::Handle Spool::put_copy(const Tensor& tensor) {
  return put(bits_of(tensor.type()) > 0 && tensor.byte_size() > memory_left_ ? tensor : deep_copy(tensor));
}

std::pair<std::size_t, std::size_t> Spool::write(std::span<const std::byte> bytes) {
  if (file_ < 0) file_ = open_unnamed(temporary_folder());
  if (file_ < 0) fail_file();
  std::pair<std::size_t, std::size_t> stretch{bytes.size(), file_size_};
  if (const auto reusable = free_stretches_.lower_bound(bytes.size()); reusable != free_stretches_.end()) {
    stretch = *reusable;
    free_stretches_.erase(reusable);
  } else {
    file_size_ += bytes.size();
  }
  move_all(file_, bytes, stretch.second, pwrite);
  return stretch;
}

void Spool::read(std::size_t offset, std::span<std::byte> bytes) const { move_all(file_, bytes, offset, pread); }

Spooled put_all(Spool& spool, std::vector<Tensor> tensors) {
  Spooled handles;
  handles.reserve(tensors.size());
  for (Tensor& tensor : tensors) handles.push_back(spool.put(std::move(tensor)));
  return handles;
}

std::vector<Tensor> get_all(const Spooled& handles) {
  std::vector<Tensor> tensors;
  tensors.reserve(handles.size());
  for (const Spool::Handle& handle : handles) tensors.push_back(handle.get());
  return tensors;
}

}  // namespace qfuse::calibrate
