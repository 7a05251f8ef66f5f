// Comparisons as a page for people.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse {

struct CandidateReport {
  Comparison comparison;
  std::vector<FloatNode> float_nodes;
  /// The page opens with it. If it is empty, verdict() gives it.
  std::string verdict;
  /// Whether the candidate met its bar. Empty if it had none.
  std::optional<bool> passed;
  /// Shown with the comparison's own.
  std::vector<std::string> warnings;
};

/// A sentence or two on how much was lost.
std::string verdict(const Comparison& comparison);

/// The products that any tool's model does not run on integers, with the reasons that inspect() gives.
std::vector<FloatNode> float_products(const Model& model);

/// Writes one HTML file that needs no other, whole or not at all.
void write_html(const std::filesystem::path& path, std::span<const CandidateReport> reports);

}  // namespace qfuse
