// Writes out the behaviour that an op had by default before an opset changed it.
#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// For the executor, which reads every node by the newest defaults. The result may not suit the model's own opset.
void spell_out_old_defaults(Model& model);

}  // namespace qfuse::ir
