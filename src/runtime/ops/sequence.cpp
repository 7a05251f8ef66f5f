#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> sequence_ops() { return {}; }

}  // namespace qfuse::runtime
