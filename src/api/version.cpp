#include "qfuse/qfuse.h"

namespace qfuse {

std::string_view version() { return QFUSE_VERSION; }

}  // namespace qfuse
