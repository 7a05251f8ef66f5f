// Calibrating apart from quantizing: on several machines, or in an engine's own executor.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse {

/// The distributions of one model's tensors over some samples. They serve any QuantizeOptions with the target
/// that they were collected for.
/// They never change, so copies are cheap and threads may share them.
class Statistics {
 public:
  /// Both throw InputError for what is damaged or of another kind, and UnsupportedError for a newer version.
  static Statistics load(const std::filesystem::path& path);
  static Statistics from_bytes(std::span<const std::byte> bytes);

  /// Of the samples of all parts. Neither their order nor their grouping changes a bit of the result.
  /// Throws InputError if they are of different models, or hold one shard twice.
  static Statistics merge(std::span<const Statistics> parts);

  /// Replaces the file whole or not at all.
  void save(const std::filesystem::path& path) const;
  std::vector<std::byte> to_bytes() const;

  std::size_t samples() const;

 private:
  friend struct StatisticsAccess;
  struct Contents;

  explicit Statistics(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

/// Every `count`th sample, starting with the one at `index`, which counts from 0.
struct Shard {
  std::size_t index = 0;
  std::size_t count = 1;

  auto operator<=>(const Shard&) const = default;
};

struct StatisticsOptions {
  Shard shard;
  RunOptions run;
  Progress progress;
  Target target = Target::onnxruntime;
};

/// Runs the model on the shard's samples, in qfuse's executor. A shard that gets no sample is no error.
Statistics collect_statistics(const Model& model, DataSource& data, const StatisticsOptions& options = {});

/// Static quantization without the data: weights are rounded to nearest, and the error is not measured.
/// Throws InputError for statistics of another model, and for options that need data.
QuantizeResult quantize(const Model& model, const Statistics& statistics, const QuantizeOptions& options = {});

/// Collects statistics from another executor's runs, so the model may have ops that qfuse cannot run.
/// Threads may share it.
class Observer {
 public:
  explicit Observer(const Model& model, Target target = Target::onnxruntime);
  Observer(Observer&&) noexcept;
  Observer& operator=(Observer&&) noexcept;
  ~Observer();

  /// What the engine must run: the float model, tidied, with tensors() among its outputs.
  const Model& model() const;

  /// All are float32. Those inside If, Loop and Scan cannot be outputs, so the nodes there stay float.
  const std::vector<std::string>& tensors() const;

  /// Takes one run's elements of one tensor, in any order.
  void observe(std::string_view tensor, std::span<const float> values);

  /// Of the runs so far, each of which counts as a sample. Throws InputError unless all tensors were observed, and
  /// equally often.
  Statistics statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace qfuse
