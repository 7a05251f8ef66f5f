#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> integer_normalization_ops() { return {}; }

}  // namespace qfuse::runtime
