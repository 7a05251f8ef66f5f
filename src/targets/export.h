#pragma once

#include "targets/target.h"

namespace qfuse::targets {

/// Turns a QDQ model into `format`, with only what `opset` allows, as the target wants it. Float constants get
/// `half_type` where that holds them. No rule may follow.
void export_model(ir::Model& model, const TargetSpec& target, Format format, std::int64_t opset,
                  std::optional<ElementType> half_type);

}  // namespace qfuse::targets
