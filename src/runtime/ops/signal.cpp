#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> signal_ops() { return {}; }

}  // namespace qfuse::runtime
