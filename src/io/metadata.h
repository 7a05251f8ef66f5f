// A model's metadata_props.
#pragma once

#include "ir/ir.h"

namespace qfuse::io {

using Metadata = std::map<std::string, std::string>;

Metadata read_metadata(const ir::Model& model);

/// A key that the model has keeps its value.
void add_metadata(ir::Model& model, Metadata entries);

}  // namespace qfuse::io
