#include "qfuse/compare.h"

#include <chrono>

#include "api/callbacks.h"
#include "data/decoder_past.h"
#include "data/samples.h"
#include "harness/studies.h"
#include "io/model_access.h"
#include "io/onnx_file.h"
#include "metrics/output_errors.h"
#include "metrics/padding.h"
#include "metrics/task_scores.h"
#include "prepare/copies.h"

namespace qfuse {
namespace {

/// A model that is ready to run, and names itself in errors.
class Runner {
 public:
  Runner(const Model& model, const RunOptions& options)
      : session_(harness::comparable(model), options),
        cost_{ModelAccess::name(model), io::saved_size(ModelAccess::ir(model)), INFINITY} {}

  Sample run(const Sample& inputs) {
    try {
      return session_.run(inputs);
    } catch (...) {
      rethrow_in(cost_.name);
    }
  }

  /// Keeps the best time, of the whole and of each node. Returns this run's.
  double time(const Sample& inputs) {
    const auto start = std::chrono::steady_clock::now();
    run(inputs);
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    cost_.milliseconds = std::min(cost_.milliseconds, elapsed.count());
    std::vector<NodeTime> latest = session_.node_times();
    for (std::size_t i = 0; i < std::min(latest.size(), cost_.node_times.size()); ++i)
      latest[i].milliseconds = std::min(latest[i].milliseconds, cost_.node_times[i].milliseconds);
    cost_.node_times = std::move(latest);
    return elapsed.count();
  }

  const ModelCost& cost() const { return cost_; }
  const Session& session() const { return session_; }

 private:
  Session session_;
  ModelCost cost_;
};

/// One sample, and what the reference makes of it.
struct Case {
  const Sample& sample;
  SampleError identity;
  std::vector<Tensor> inputs;
  Sample outputs;
  std::optional<Tensor> mask;  // of the positions that are no padding
};

std::vector<Tensor> in_order(const ir::Graph& graph, const Sample& outputs) {
  std::vector<Tensor> tensors;
  for (const ir::Value* output : graph.outputs()) tensors.push_back(outputs.at(output->name()));
  return tensors;
}

class Candidate {
 public:
  Candidate(const Model& reference, harness::CandidateStudies::SharedReference& shared, const Model& model,
            const CompareOptions& options)
      : runner(model, options.run),
        graph_(ModelAccess::ir(reference).graph()),
        errors_(graph_),
        scores_(graph_.outputs().size()),
        accuracy_(options.labels),
        studies_(reference, shared, model, options) {}

  void add(const Case& given, const std::optional<metrics::TokenInputs>& tokens) {
    const Sample outputs = runner.run(given.sample);
    const std::vector<Tensor> expected = in_order(graph_, given.outputs), found = in_order(graph_, outputs);
    add_errors(given, expected, found);
    accuracy_.add(expected[0], found[0]);
    if (tokens) perplexity_.add(*tokens, given.inputs, found[0]);
    studies_.add(given.inputs, expected, found);
  }

  /// Completes what is known of the reference.
  Comparison finish(Comparison comparison) {
    comparison.outputs = errors_.results();
    for (std::size_t i = 0; i < scores_.size(); ++i) {
      if (!comparison.outputs[i].top1_agreement) continue;
      comparison.outputs[i].top5_agreement = scores_[i].top5_agreement();
      comparison.outputs[i].kl_divergence = scores_[i].kl_divergence();
    }
    accuracy_.write_to(comparison);
    comparison.candidate_perplexity = perplexity_.value();
    comparison.worst_samples = worst_;
    comparison.candidate = runner.cost();
    studies_.finish(comparison);
    return comparison;
  }

  Runner runner;

 private:
  void add_errors(const Case& given, std::vector<Tensor> expected, std::vector<Tensor> found) {
    for (std::size_t i = 0; i < scores_.size(); ++i) {
      expected[i] = metrics::without_padding(expected[i], given.mask);
      found[i] = metrics::without_padding(found[i], given.mask);
    }
    errors_.add(data::name_outputs(graph_, expected), data::name_outputs(graph_, found));
    for (std::size_t i = 0; i < scores_.size(); ++i) scores_[i].add(expected[i], found[i]);
    note_sample(given.identity, expected, found);
  }

  void note_sample(SampleError sample, std::span<const Tensor> expected, std::span<const Tensor> found) {
    constexpr std::size_t kMostKept = 10;
    metrics::OutputDeviation deviation;
    deviation.add(expected, found);
    sample.sqnr_db = deviation.sqnr_db();
    if (sample.sqnr_db == INFINITY) return;
    worst_.insert(std::ranges::upper_bound(worst_, sample.sqnr_db, {}, &SampleError::sqnr_db), sample);
    if (worst_.size() > kMostKept) worst_.pop_back();
  }

  const ir::Graph& graph_;
  metrics::OutputErrors errors_;
  std::vector<metrics::ScoreAccumulator> scores_;
  metrics::PairedAccuracy accuracy_;
  metrics::Perplexity perplexity_;
  std::vector<SampleError> worst_;
  harness::CandidateStudies studies_;
};

class Harness {
 public:
  Harness(const Model& reference, std::span<const Model> candidates, const CompareOptions& options)
      : ports_(ModelAccess::ir(reference).graph()),
        judged_(ModelAccess::wrap(prepare::without_caches(ModelAccess::ir(reference).clone()),
                                  ModelAccess::name(reference))),
        graph_(ModelAccess::ir(judged_).graph()),
        reference_(reference, options.run) {
    for (const Model& model : candidates) candidates_.emplace_back(judged_, interpreter_, model, options);
  }

  void add(const Sample& whole, std::string name) {
    Sample sample = data::without_surplus(ports_, whole, [&](const std::string& sentence) { surplus_ = {sentence}; });
    if (sample.size() < ports_.inputs().size()) {  // the runners' copies no longer show which inputs are a past
      sample = on_model(judged_, [&] { return data::match_inputs(ports_, sample); });
      data::add_empty_past(ports_, sample);
    }
    Sample outputs = reference_.run(sample);
    Case given{sample, {std::move(name), samples_}, data::fit_sample(ports_, sample), std::move(outputs)};
    given.mask = padding_.mask_of(given.inputs, [&](const std::vector<Tensor>& inputs) { return outputs_for(inputs); });
    const Tensor& scores = given.outputs.at(graph_.outputs()[0]->name());
    if (samples_++ == 0) {
      for (const auto& [input, tensor] : sample) first_sample_[input] = tensor.clone();
      tokens_ = metrics::find_token_inputs(graph_, given.inputs, scores,
                                           [&](const std::vector<Tensor>& inputs) { return outputs_for(inputs)[0]; });
    }
    if (tokens_) perplexity_.add(*tokens_, given.inputs, scores);
    for (Candidate& candidate : candidates_) candidate.add(given, tokens_);
  }

  std::vector<Comparison> finish() {
    measure_times();
    const Comparison common{.samples = samples_,
                            .reference_perplexity = perplexity_.value(),
                            .reference = reference_.cost(),
                            .isa = reference_.session().isa(),
                            .threads = reference_.session().threads(),
                            .warnings = surplus_};
    std::vector<Comparison> comparisons;
    for (Candidate& candidate : candidates_) comparisons.push_back(candidate.finish(common));
    return comparisons;
  }

 private:
  std::vector<Tensor> outputs_for(const std::vector<Tensor>& inputs) {
    Sample sample;
    for (std::size_t i = 0; i < inputs.size(); ++i) sample[graph_.inputs()[i]->name()] = inputs[i];
    return in_order(graph_, reference_.run(sample));
  }

  /// In turns, so that a busy machine slows all models alike.
  void measure_times() {
    constexpr int kFewestRounds = 3, kMostRounds = 100;
    constexpr double kEnoughMilliseconds = 1000;
    double spent = 0;
    for (int round = 0; round < kFewestRounds || (round < kMostRounds && spent < kEnoughMilliseconds); ++round) {
      spent += reference_.time(first_sample_);
      for (Candidate& candidate : candidates_) spent += candidate.runner.time(first_sample_);
    }
  }

  const ir::Graph& ports_;
  Model judged_;  // the reference, without its caches among the outputs
  const ir::Graph& graph_;
  Runner reference_;
  harness::CandidateStudies::SharedReference interpreter_;
  std::list<Candidate> candidates_;
  std::size_t samples_ = 0;
  Sample first_sample_;
  std::vector<std::string> surplus_;
  metrics::PaddingFinder padding_;
  std::optional<metrics::TokenInputs> tokens_;
  metrics::Perplexity perplexity_;
};

void expect_outputs(const Model& reference, const Model& candidate) {
  const ir::Values& wanted = ModelAccess::ir(reference).graph().outputs();
  if (wanted.empty()) fail_input("{}: it has no outputs to compare", ModelAccess::name(reference));
  std::vector<std::string> offered = candidate.output_names();
  std::ranges::sort(offered);
  for (const ir::Value* output : wanted) {
    if (!std::ranges::binary_search(offered, output->name()))
      fail_input("{}: expected an output \"{}\", as the reference has", ModelAccess::name(candidate), output->name());
  }
}

}  // namespace

std::vector<Comparison> compare(const Model& reference, std::span<const Model> candidates, DataSource& data,
                                const CompareOptions& options) {
  if (candidates.empty()) fail_input("expected at least one model to compare with {}", ModelAccess::name(reference));
  if (options.damage_samples && (*options.damage_samples == 0 || *options.damage_samples > options.layer_samples)) {
    fail_input("damage samples: expected at least 1, and no more than the {} layer samples, found {}",
               options.layer_samples, *options.damage_samples);
  }
  for (const Model& candidate : candidates) expect_outputs(reference, candidate);
  CompareOptions own = options;
  own.progress = insulated(options.progress);
  return with_callbacks([&] {
    Harness harness(reference, candidates, own);
    data::for_each_sample(data, "Comparing", own.progress,
                          [&](const Sample& sample) { harness.add(sample, data.name()); });
    return harness.finish();
  });
}

Comparison compare(const Model& reference, const Model& candidate, DataSource& data, const CompareOptions& options) {
  return std::move(compare(reference, std::span(&candidate, 1), data, options)[0]);
}

}  // namespace qfuse
