#pragma once

#include "qfuse/report.h"

namespace qfuse::page {

/// Each report has its verdict.
std::string render(std::span<const CandidateReport> reports);

}  // namespace qfuse::page
