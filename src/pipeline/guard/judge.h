// Measures quantized models against the float one.
#pragma once

#include "metrics/kept_predictions.h"
#include "metrics/padding.h"
#include "pipeline/recipe.h"
#include "pipeline/survey.h"

namespace qfuse::pipeline {

struct Verdict {
  /// What other data can be expected to keep: the worst that was measured, less the doubt.
  std::vector<OutputError> outputs;
  std::vector<JudgedPart> parts;
  double margin_db = INFINITY;        // by how much the worst part is above its bar
  std::size_t otherwise_decided = 0;  // samples on which the model's own decisions are not the imposed ones
  std::optional<double> drop;
  double integer_share = 0;
};

/// Whether its SQNR makes the job fail.
bool is_failing(const Verdict& verdict, const Settings& settings);

class Judge {
 public:
  /// Takes the float results of the held-out samples, of some of the others, and of the variants. Where errors are rare
  /// and large, a few samples show too little, so each figure is the worst of those sets'.
  Judge(const FloatModel& source, const Survey& survey, calibrate::Spool& spool, const Settings& settings);

  Verdict operator()(const ir::Model& candidate) const;

  /// Widens the quick check of Effort::fast to the usual one. False if that has no more samples.
  bool take_more_samples(const Survey& survey, calibrate::Spool& spool);

  std::size_t samples() const { return held_out_.size() + fitted_.size(); }
  std::size_t held_out_samples() const { return held_out_.size(); }

 private:
  struct Case {
    calibrate::Spooled inputs;
    calibrate::Spooled outputs;
    std::optional<Tensor> mask;                            // of the positions that are no padding
    std::map<std::size_t, metrics::KeptPredictions> kept;  // by the index of an output, which holds only those
  };

  struct Measurement;

  SampleStore::Samples fitted_within(const Survey& survey, const policy::SampleBudget& budget) const;
  runtime::Executor executor_for(const ir::Model& model) const;
  std::vector<Case> cases_of(runtime::Executor& executor, const SampleStore::Samples& samples, calibrate::Spool& spool);
  Measurement measure(runtime::Executor& executor, std::span<const Case> cases, Condition condition,
                      std::size_t& done) const;
  Verdict verdict_from(const Measurement& measurement, Condition condition) const;
  /// In percent. The float model's must be better than chance.
  double top1(runtime::Executor& executor, bool is_float) const;

  const Settings& settings_;
  const SampleStore& samples_;
  const std::vector<metrics::Part>& parts_;
  const std::vector<metrics::Decision>& decisions_;
  const std::vector<std::string>& shown_;
  const std::vector<StateLoop>& loops_;
  const ir::Graph& graph_;
  metrics::PaddingFinder padding_;
  std::vector<Case> held_out_, fitted_;
  std::map<Condition, std::vector<Case>> variants_;

  double float_score_ = 0;
};

}  // namespace qfuse::pipeline
