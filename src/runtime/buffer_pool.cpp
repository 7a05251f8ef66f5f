#include "runtime/buffer_pool.h"

#include "core/element_type.h"
#include "core/sequence.h"
#include "core/shape.h"
#include "kernels/arena.h"

namespace qfuse::runtime {

Tensor BufferPool::take(ElementType type, Shape shape) {
  if (type == kSequenceType) fail_element_type(type);
  const std::size_t size = byte_size_of(type, element_count(shape));
  // Where many tensors are alive, as in a trace of a long graph, a search would cost more than a small one's work.
  constexpr std::size_t kFewBuffers = 256, kBytesPerProbe = 64;
  if (buffers_.size() > std::max(kFewBuffers, size / kBytesPerProbe)) return {type, std::move(shape)};
  const auto is_free = [](const Buffer& buffer) { return buffer.bytes.use_count() == 1; };
  const auto fitting = std::ranges::lower_bound(buffers_, size, {}, &Buffer::size);
  auto chosen = std::find_if(fitting, buffers_.end(), is_free);
  if (chosen == buffers_.end()) {
    // The largest free buffer gives way, so the pool never holds more buffers than were in use at one time.
    const auto outgrown = std::find_if(std::make_reverse_iterator(fitting), buffers_.rend(), is_free);
    // One that was only a little too small may hold a cache, which grows on every run.
    const bool creeps = outgrown != buffers_.rend() && outgrown->size > size - size / 16;
    const std::size_t room = creeps ? size + size / 8 : size;
    if (outgrown != buffers_.rend()) buffers_.erase(std::prev(outgrown.base()));
    chosen = buffers_.insert(std::ranges::lower_bound(buffers_, room, {}, &Buffer::size),
                             {room, kernels::allocate_streamed(room)});
  }
  // Threads share most tensors by their first axes. In the middle of its buffer, each half of a tensor lies where the
  // same threads worked before, so fewer cache lines change cores.
  const std::size_t margin = (chosen->size - size) / 128 * 64;
  return {type, std::move(shape), {chosen->bytes, chosen->bytes.get() + margin}};
}

std::size_t BufferPool::total_bytes() const {
  std::size_t total = 0;
  for (const Buffer& buffer : buffers_) total += buffer.size;
  return total;
}

}  // namespace qfuse::runtime
