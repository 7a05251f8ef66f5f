#include "core/allocation_cap.h"

#include "core/error.h"
#include "core/limits.h"

namespace qfuse {
namespace {

thread_local std::size_t cap = SIZE_MAX;

}  // namespace

AllocationCap::AllocationCap(std::size_t bytes) : outer_(std::exchange(cap, std::min(cap, bytes))) {}

AllocationCap::~AllocationCap() { cap = outer_; }

void AllocationCap::check(std::size_t bytes) {
  const std::size_t most = std::min<std::size_t>(cap, input_limits.tensor_bytes);
  if (bytes > most) fail_input("a tensor of {} bytes is too large: the limit is {}", bytes, most);
}

}  // namespace qfuse
