#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> recurrent_ops() { return {}; }

}  // namespace qfuse::runtime
