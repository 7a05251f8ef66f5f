#pragma once

#include "pipeline/guard/guard.h"

namespace qfuse::pipeline {

/// The chosen recipe, and the report of what was measured and relaxed. Its warnings follow the `earlier` ones.
Outcome summarize(const Trials& trials, Guarded guarded, std::vector<std::string> earlier);

}  // namespace qfuse::pipeline
