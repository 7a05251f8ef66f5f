#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> control_flow_ops() { return {}; }

}  // namespace qfuse::runtime
