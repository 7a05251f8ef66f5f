// The matrices that a job packs, and how much their errors matter.
#pragma once

#include "calibrate/fit/matrix.h"
#include "pipeline/survey.h"

namespace qfuse::pipeline {

/// Sums over tokens, with the gradient's square at the layer's output as each token's weight. All are empty for a
/// matrix that no gradient reached.
struct MatrixSensitivity {
  std::vector<float> inputs;    // the square of each input
  std::vector<float> means;     // each input itself, and last the tokens' weights alone
  std::vector<float> outputs;   // the gradient's square at each output, unweighted
  std::vector<float> peaks;     // for each of the matrix's block sizes in turn: each block's greatest square
  std::vector<float> gathered;  // of a table: the gradient's square at each column of its rows

  /// Of the inputs' power, what is not their mean.
  double varying_share() const;
};

/// One set of numbers, whichever nodes hold a copy of it.
struct SizedMatrix {
  Tensor values;
  std::size_t channel_axis = 0;
  std::vector<const ir::Node*> layers;
  std::vector<const ir::Node*> gathers;
  std::vector<std::int64_t> block_sizes;  // that it may have, rising
  std::vector<float> column_factors;      // what makes the rows of an equalized head those of its table
  MatrixSensitivity sensitivity;

  calibrate::MatrixView by_channel() const { return calibrate::channels_of(values, channel_axis); }
  std::vector<const ir::Node*> readers() const;
};

/// Those that the recipe leaves to the job, in the order of their first layers, after the tables that have none.
std::vector<SizedMatrix> find_matrices(const FloatModel& source, const Settings& settings, const Recipe& recipe);

void measure_sensitivities(Survey& survey, std::span<SizedMatrix> matrices);

}  // namespace qfuse::pipeline
