// Exporters work out every layer's shapes anew. In a decoder's step those small nodes take a tenth of the time.
#pragma once

#include "ir/ir.h"

namespace qfuse::prepare {

/// Makes constants of the sizes that are known, computes each other size once in a graph, and lets a Reshape copy
/// the sizes that it keeps. Exact: it goes by what the ops prove, and not by what the file declares.
void simplify_shape_arithmetic(ir::Model& model);

}  // namespace qfuse::prepare
