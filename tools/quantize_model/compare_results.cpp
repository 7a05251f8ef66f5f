#include "compare_results.h"

#include <fmt/format.h>

#include "json.h"
#include "text.h"

namespace qfuse::cli {

std::string as_text(const CompareOutcome& outcome) {
  const Comparison& found = outcome.comparison;
  std::string text = fmt::format("{} against {}, on {}:\n{}", outcome.candidate, outcome.reference,
                                 counted(found.samples, "sample"), output_lines(found.outputs));
  if (found.reference_top1 && found.candidate_top1) {
    text += fmt::format("Top-1 accuracy: {:.1f}% -> {:.1f}%\n", *found.reference_top1, *found.candidate_top1);
  }
  return text;
}

std::string as_json(const CompareOutcome& outcome) {
  const Comparison& found = outcome.comparison;
  const Json candidate{{"path", outcome.candidate},
                       {"top1", or_null(found.candidate_top1)},
                       {"outputs", array_of(found.outputs, output_json)}};
  return document({{"samples", found.samples},
                   {"reference", {{"path", outcome.reference}, {"top1", or_null(found.reference_top1)}}},
                   {"candidates", Json::array({candidate})}});
}

}  // namespace qfuse::cli
