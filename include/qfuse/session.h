#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/data.h"
#include "qfuse/error.h"
#include "qfuse/model.h"

namespace qfuse {

struct RunOptions {
  /// 0 means one per core. No result depends on it.
  int threads = 0;
  /// "auto", "scalar", "avx2", "avx-vnni", "avx512bw" or "avx512-vnni"; on Arm "neon", "neon-dotprod" or "neon-i8mm".
  /// No integer kernel's result depends on it.
  std::string isa = "auto";
};

/// Throw it from a Progress callback to stop the job.
class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled") {}
};

/// Called on the job's thread after each sample or step, with the number done and, where it is known, the total.
/// What it throws ends the job, and reaches the job's caller. So does what any other callback or a DataSource throws.
using Progress = std::function<void(std::string_view stage, std::size_t done, std::optional<std::size_t> total)>;

struct NodeTime {
  std::string name;
  std::string op;  // as it is executed, after fusion
  double milliseconds = 0;
};

/// A model, float or quantized, made ready to run. Threads may share it: all runs use the same packed weights,
/// and each that overlaps all the earlier ones adds a set of buffers, which later runs reuse.
class Session {
 public:
  /// Throws UnsupportedError, with a list, if the model has ops that qfuse cannot run.
  explicit Session(const Model& model, const RunOptions& options = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Throws InputError if a name, type or shape does not fit the model.
  Sample run(const Sample& inputs);

  /// Runs every sample, commits the outputs, and returns their number. The outputs of a Batch are taken apart again.
  std::size_t run(DataSource& inputs, DataSink& outputs, const Progress& progress = {});

  /// Of the run that ended last, in the order of execution.
  std::vector<NodeTime> node_times() const;

  /// What the options came to.
  std::string isa() const;
  int threads() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace qfuse
