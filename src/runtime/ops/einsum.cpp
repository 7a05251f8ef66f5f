#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> einsum_ops() { return {}; }

}  // namespace qfuse::runtime
