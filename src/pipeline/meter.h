// Turns the progress of each stage into that of the whole job.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse::pipeline {

/// `options.progress`, with `prefix` before each stage, followed by `options.share_done` with a share from `begin` up
/// to `end`.
Progress metered(const QuantizeOptions& options, double begin = 0, double end = 1, const std::string& prefix = "");

/// For a step that is one stage, and takes that stretch of the job.
Progress metered_evenly(const QuantizeOptions& options, double begin, double end);

}  // namespace qfuse::pipeline
