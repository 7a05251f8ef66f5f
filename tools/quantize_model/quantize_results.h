#pragma once

#include "qfuse/qfuse.h"

namespace qfuse::cli {

struct QuantizeOutcome {
  std::string path;
  QuantizeReport report;
};

std::string as_text(const QuantizeOutcome& outcome);
std::string as_json(const QuantizeOutcome& outcome);

}  // namespace qfuse::cli
