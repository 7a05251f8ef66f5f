#include "runtime/registry.h"

namespace qfuse::runtime {

std::span<const OpEntry> grid_sample_ops() { return {}; }

}  // namespace qfuse::runtime
