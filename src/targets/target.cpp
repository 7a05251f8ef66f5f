#include "targets/target.h"

namespace qfuse {
namespace targets {

// The build defines QFUSE_TARGETS as QFUSE_TARGET(folder) for each folder here.
#define QFUSE_TARGET(folder)     \
  namespace folder {             \
  extern const TargetSpec kSpec; \
  }
QFUSE_TARGETS
#undef QFUSE_TARGET

const TargetSpec& spec_of(Target target) {
#define QFUSE_TARGET(folder) \
  if (folder::kSpec.target == target) return folder::kSpec;
  QFUSE_TARGETS
#undef QFUSE_TARGET
  fail_input("target: unknown value {}", static_cast<int>(target));
}

}  // namespace targets

std::string_view name_of(Target target) { return targets::spec_of(target).name; }

}  // namespace qfuse
