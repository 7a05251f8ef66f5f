#pragma once

#include "qfuse/session.h"

namespace qfuse {

/// How far an output is from the reference model's, pooled over the samples.
struct OutputError {
  std::string name;
  /// Signal power over error power. Infinite for no error, minus infinity if a NaN or infinity came or went.
  double sqnr_db = 0;
  double cosine = 0;
  /// The percentage of rows whose greatest score is in the same place. Empty if the output has no such rows.
  std::optional<double> top1_agreement;
  /// Samples left out because the two outputs differed in shape. If all were, the figures are NaN.
  std::size_t skipped_samples = 0;
};

struct CompareOptions {
  /// Empty, or the class of each row of the first output, over all samples.
  std::vector<std::int64_t> labels;
  RunOptions run;
  Progress progress;
};

struct Comparison {
  std::size_t samples = 0;
  std::vector<OutputError> outputs;
  /// Accuracy in percent, where there are labels.
  std::optional<double> reference_top1;
  std::optional<double> candidate_top1;
};

/// Runs both models on every sample. The candidate must have each of the reference's outputs.
Comparison compare(const Model& reference, const Model& candidate, DataSource& data,
                   const CompareOptions& options = {});

}  // namespace qfuse
