// Comparisons as a page for people.
#pragma once

#include "qfuse/folder.h"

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
  /// Of the folder that the graph is the first of.
  TaskError task;
};

/// A sentence or two on how much was lost.
std::string verdict(const Comparison& comparison);

/// The same in the task's terms, to follow a colon. Empty if it has none.
std::string verdict(const TaskError& task);

/// One for each graph. The first has the task's error and the warnings.
std::vector<CandidateReport> reports_of(const FolderComparison& comparison);

/// The products that any tool's model does not run on integers, with the reasons that inspect() gives.
std::vector<FloatNode> float_products(const Model& model);

/// Writes one HTML file that needs no other, whole or not at all.
void write_html(const std::filesystem::path& path, std::span<const CandidateReport> reports);

}  // namespace qfuse
