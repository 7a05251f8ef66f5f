// Measures quantized models against the float one.
#pragma once

#include "pipeline/recipe.h"
#include "pipeline/survey.h"

namespace qfuse::pipeline {

struct Verdict {
  std::vector<OutputError> outputs;
  std::vector<JudgedPart> parts;
  /// By how much the worst part is above its bar, less any unusual uncertainty.
  double margin_db = INFINITY;
  std::set<std::string> doubtful_outputs;  // near their bar, and with most of their error in a few samples
  std::size_t otherwise_decided = 0;       // samples on which the model's own decisions are not the imposed ones
  std::optional<double> drop;
  double integer_share = 0;
  double milliseconds = 0;  // the least of a run
};

class Judge {
 public:
  /// Takes the float results of the held-out samples, and of some of the others. Where errors are rare and large, a
  /// few samples show too little, so each figure is the worse of the two sets'.
  Judge(const FloatModel& source, const Survey& survey, calibrate::Spool& spool, const Settings& settings);

  Verdict operator()(const ir::Model& candidate) const;

  /// The float model's time over the candidate's. They take turns, so that a machine's load slows both alike.
  double speedup(const ir::Model& model, const ir::Model& candidate) const;

  std::size_t samples() const { return held_out_.size() + fitted_.size(); }
  std::size_t held_out_samples() const { return held_out_.size(); }
  double float_milliseconds() const { return float_milliseconds_; }

 private:
  struct Case {
    calibrate::Spooled inputs;
    calibrate::Spooled outputs;
  };

  runtime::Executor executor_for(const ir::Model& model) const;
  std::vector<Case> cases_of(runtime::Executor& executor, std::span<const calibrate::Spooled> samples,
                             std::span<const calibrate::Spooled> results, calibrate::Spool& spool);
  Verdict measure(runtime::Executor& executor, const ir::Graph& graph, std::span<const Case> cases,
                  std::size_t done) const;
  double top1(runtime::Executor& executor) const;

  const Settings& settings_;
  const SampleStore& samples_;
  const std::vector<metrics::Part>& parts_;
  const std::vector<metrics::Decision>& decisions_;
  const std::vector<std::string>& shown_;
  std::vector<Case> held_out_, fitted_;
  double float_milliseconds_ = INFINITY;
  double float_score_ = 0;
};

}  // namespace qfuse::pipeline
