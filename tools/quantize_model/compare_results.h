#pragma once

#include "qfuse/qfuse.h"

namespace qfuse::cli {

struct CompareOutcome {
  std::string reference;
  std::string candidate;
  Comparison comparison;
};

std::string as_text(const CompareOutcome& outcome);
std::string as_json(const CompareOutcome& outcome);

}  // namespace qfuse::cli
