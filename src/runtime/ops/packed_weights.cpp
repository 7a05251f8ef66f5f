#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> packed_weights_ops() { return {}; }

}  // namespace qfuse::runtime
