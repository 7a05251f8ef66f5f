#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> sorting_ops() { return {}; }

}  // namespace qfuse::runtime
