#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> window_extras_ops() { return {}; }

}  // namespace qfuse::runtime
