#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> detection_ops() { return {}; }

}  // namespace qfuse::runtime
