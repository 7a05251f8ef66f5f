#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> indexing_ops() { return {}; }

}  // namespace qfuse::runtime
