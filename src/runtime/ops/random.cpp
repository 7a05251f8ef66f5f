#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> random_ops() { return {}; }

}  // namespace qfuse::runtime
