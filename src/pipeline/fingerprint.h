// Which model a plan or statistics were made for.
#pragma once

#include "ir/ir.h"

namespace qfuse::pipeline {

/// A hash of its ops and constants, and then one of its attributes and wiring. Neither depends on the file's encoding.
std::string fingerprint_of(const ir::Model& model);

/// A stored fingerprint may have only the first hash.
bool are_of_one_model(std::string_view left, std::string_view right);

}  // namespace qfuse::pipeline
