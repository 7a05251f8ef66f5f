#include "io/model_access.h"
#include "targets/target.h"

namespace qfuse {

std::string_view name_of(Fault fault) {
  switch (fault) {
    case Fault::refused: return "refused";
    case Fault::in_float: return "in_float";
    case Fault::saturates: return "saturates";
  }
  fail_input("fault: unknown value {}", static_cast<int>(fault));
}

Audit audit(const Model& model, Target target) {
  return on_model(model, [&] { return targets::audit(ModelAccess::ir(model), target); });
}

}  // namespace qfuse
