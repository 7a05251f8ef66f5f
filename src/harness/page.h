#pragma once

#include "qfuse/report.h"

namespace qfuse::harness {

/// Each report has its verdict.
std::string render(std::span<const CandidateReport> reports);

}  // namespace qfuse::harness
