#pragma once

#include "qfuse/qfuse.h"

namespace qfuse::cli {

struct Judgement {
  Comparison comparison;
  std::vector<std::string> shortfalls;
};

/// At least one candidate.
struct CompareOutcome {
  std::vector<Judgement> candidates;
};

std::string as_text(const CompareOutcome& outcome);
std::string as_json(const CompareOutcome& outcome);

}  // namespace qfuse::cli
