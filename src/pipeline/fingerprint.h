// Which model a plan or statistics were made for.
#pragma once

#include "ir/ir.h"

namespace qfuse::pipeline {

/// A hash of its ops and constants, and then one of its attributes and wiring. Neither depends on the file's encoding.
std::string fingerprint_of(const ir::Model& model);

/// Those of the first release have only the first hash.
bool is_of_first_release(std::string_view fingerprint);

/// The fingerprint as that release wrote it.
std::string as_in_first_release(std::string_view fingerprint);

bool are_of_one_model(std::string_view left, std::string_view right);

}  // namespace qfuse::pipeline
