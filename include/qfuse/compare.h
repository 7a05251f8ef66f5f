#pragma once

#include <span>

#include "qfuse/session.h"

namespace qfuse {

/// How far an output is from the reference model's, pooled over the samples.
struct OutputError {
  std::string name;
  /// Signal power over error power. Infinite for no error, minus infinity if a NaN or infinity came or went.
  double sqnr_db = 0;
  double cosine = 0;
  /// The percentage of rows whose greatest score is in the same place. Empty if the output holds no class scores.
  std::optional<double> top1_agreement;
  /// Samples left out because the two outputs differed in shape. If no finite value is left, the figures are NaN.
  std::size_t skipped_samples = 0;
  double max_error = 0;
  /// From compare() only. The percentage of rows, of more than five scores, in which the reference's best class is
  /// among the candidate's best five; and the mean over rows of the divergence from the reference, in nats.
  std::optional<double> top5_agreement;
  std::optional<double> kl_divergence;
};

/// The candidate's top-1 accuracy less the reference's, in points, with its paired 95% confidence interval.
struct AccuracyChange {
  double points = 0;
  double low = 0;
  double high = 0;
  /// The rows that only the reference gets right, and those that only the candidate does.
  std::size_t lost = 0;
  std::size_t gained = 0;
};

struct SampleError {
  std::string name;
  std::size_t index = 0;
  /// Of its worst output.
  double sqnr_db = 0;
};

/// The range that a tensor is rounded to, and how the float model's values lie in it.
struct TensorRange {
  double min = 0;
  double max = 0;
  double clipped_percent = 0;
  /// Equal bins from `histogram_min` to `histogram_max`. The outer two also count whatever lies beyond them.
  std::vector<std::uint64_t> histogram;
  double histogram_min = 0;
  double histogram_max = 0;
};

/// A place where the candidate departs from the reference: a node with rounded weights, a rounded tensor, or a node
/// of the first kind together with its rounded result.
struct LayerError {
  /// The reference's node and the tensor that it gives. A graph input has the op "Input".
  std::string name;
  std::string op;
  std::string tensor;
  /// The candidate's tensor of integers, or empty if the result is not rounded.
  std::string quantized_tensor;
  /// Of the tensor: when the layer is given exact inputs, and when it is given the candidate's own.
  double local_sqnr_db = 0;
  double accumulated_sqnr_db = 0;
  std::optional<double> weight_sqnr_db;
  std::optional<TensorRange> range;
  /// The SQNR of the model's worst output if this layer alone were quantized, and the same for each of its two parts.
  double alone_sqnr_db = 0;
  std::optional<double> weights_alone_sqnr_db;
  std::optional<double> rounding_alone_sqnr_db;
  /// By `alone_sqnr_db`: 1 does the most damage.
  std::size_t rank = 0;
  /// Its percentage of all layers' damage.
  double damage_percent = 0;
  /// It rounds what an earlier layer has rounded in the same way, so it counts for no share of the damage.
  bool repeats = false;
  /// The candidate scales or shifts the tensor's channels on purpose. That is not counted as error.
  bool rescaled = false;
  std::optional<double> milliseconds;
};

/// The main job's options that would spare the worst layers, with the reference's node names.
struct Advice {
  std::vector<std::string> relax;
  std::vector<std::string> exclude;
  /// The same, quoted for a POSIX shell. Empty if there is nothing to advise.
  std::string options;
  /// The share of the damage that those layers do.
  double damage_percent = 0;
};

/// What ONNX Runtime would compute on an x86 CPU without VNNI, where it adds pairs of products in 16 bits.
struct Saturation {
  /// If not, a warning says why.
  bool checked = false;
  /// The products whose weights allow it, and those among them that the samples drove to it.
  std::size_t products_at_risk = 0;
  std::vector<std::string> saturated_products;
  /// Of the worst output against the reference, on the first `samples`, with that arithmetic and without it.
  /// Empty if nothing is at risk, or no sample was run.
  std::optional<double> sqnr_db;
  std::optional<double> exact_sqnr_db;
  std::size_t samples = 0;
};

struct ModelCost {
  std::string name;
  std::uint64_t bytes = 0;
  /// For the first sample in qfuse's executor: the best of several runs.
  double milliseconds = 0;
  std::vector<NodeTime> node_times;
};

struct CompareOptions {
  /// Empty, or the class of each row of the first output, over all samples.
  std::vector<std::int64_t> labels;
  RunOptions run;
  Progress progress;
  /// How many of the first samples also serve for the layers' errors and for saturation.
  std::size_t layer_samples = 16;
  /// How many of those serve for the damage at the outputs, which takes a run for each layer. Without a number, as
  /// many as fit a fixed amount of work, and at least one; the worst fifth of the layers then gets more.
  std::optional<std::size_t> damage_samples;
};

/// One candidate against the reference.
struct Comparison {
  std::size_t samples = 0;
  std::vector<OutputError> outputs;
  /// Accuracy in percent, where there are labels.
  std::optional<double> reference_top1;
  std::optional<double> candidate_top1;
  std::optional<AccuracyChange> top1_change;
  /// The reference does no better than guessing, so the labels measure nothing.
  bool labels_at_chance = false;
  /// For a model that scores each next token.
  std::optional<double> reference_perplexity;
  std::optional<double> candidate_perplexity;
  /// The worst first.
  std::vector<SampleError> worst_samples;
  ModelCost reference;
  ModelCost candidate;
  std::string isa;
  int threads = 0;
  /// In the order of execution.
  std::vector<LayerError> layers;
  std::size_t layer_samples = 0;
  /// The samples behind the damage of every layer, and behind that of the worst.
  std::size_t damage_samples = 0;
  std::size_t worst_damage_samples = 0;
  Advice advice;
  Saturation saturation;
  std::vector<std::string> warnings;
};

/// Runs all models on every sample, which it reads once, in memory that does not grow with their number. Each
/// candidate must have the reference's inputs and outputs.
std::vector<Comparison> compare(const Model& reference, std::span<const Model> candidates, DataSource& data,
                                const CompareOptions& options = {});

Comparison compare(const Model& reference, const Model& candidate, DataSource& data,
                   const CompareOptions& options = {});

struct Thresholds {
  /// For every output, in dB and in percent.
  std::optional<double> min_sqnr_db;
  std::optional<double> min_top1_agreement;
  /// In points of top-1 accuracy.
  std::optional<double> max_drop;
  bool forbid_saturation = false;
};

/// A sentence for each threshold that the candidate misses. A figure that could not be measured misses.
std::vector<std::string> shortfalls(const Comparison& comparison, const Thresholds& thresholds);

}  // namespace qfuse
