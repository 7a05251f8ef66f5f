#include "pipeline/guard/judge.h"

#include "core/element_type.h"
#include "core/identical.h"
#include "io/model_access.h"
#include "metrics/output_errors.h"
#include "metrics/task_scores.h"
#include "prepare/copies.h"
#include "qdq/folded_weights.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::pipeline {
namespace {

Sample named(const std::vector<std::string>& names, const std::vector<Tensor>& tensors,
             const std::optional<Tensor>& mask) {
  Sample sample;
  for (std::size_t i = 0; i < names.size(); ++i) sample[names[i]] = metrics::without_padding(tensors[i], mask);
  return sample;
}

bool has_many_predictions(const Tensor& logits) {
  constexpr std::size_t kWorthwhile = 8;  // times what is kept
  return is_floating(logits.type()) && logits.rank() > 0 &&
         std::cmp_greater(logits.shape().back(), kWorthwhile * policy::kKeptPredictions);
}

double integer_share_of(const runtime::Work& work) {
  return static_cast<double>(work.integer) /
         static_cast<double>(std::max<std::int64_t>(work.integer + work.floating, 1));
}

/// The model with float weights where the target computes in float but the executor would not, if there is such a node.
std::optional<ir::Model> as_in_target(const ir::Model& model, const targets::TargetSpec& target) {
  const auto weight_of = [&](const ir::Node& node) {
    return node.is("ConvTranspose") && !target.integer_conv_transpose ? qdq::dequantize_of(node.input(1)) : nullptr;
  };
  bool found = false;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { found |= weight_of(node) != nullptr; });
  if (!found) return std::nullopt;
  ir::Model copy = model.clone();
  ir::for_each_node(copy.graph(), [&](const ir::Node& node) {
    const ir::Node* weight = weight_of(node);
    const auto params = weight && weight->constant_input(0) ? qdq::constant_params(*weight) : std::nullopt;
    if (params) copy.set_input(node, 1, copy.add_constant("weight", dequantized(*weight->constant_input(0), *params)));
  });
  copy.compact();
  return copy;
}

/// The caller may save it, or give it to another runtime.
Model as_file(const ir::Model& candidate) {
  ir::Model copy = candidate.clone();
  ir::rewrite(copy, {qdq::fold_weight});
  return ModelAccess::wrap(std::move(copy), "a candidate");
}

/// A figure that was measured is worse than none.
bool is_worse(double db, double other_db) { return db < other_db || std::isnan(other_db); }

double margin_of(const JudgedPart& part) { return part.sqnr_db - part.bar_db; }

void keep_worse(std::vector<OutputError>& outputs, const std::vector<OutputError>& others, bool adds_skipped) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::size_t skipped = outputs[i].skipped_samples + (adds_skipped ? others[i].skipped_samples : 0);
    if (is_worse(others[i].sqnr_db, outputs[i].sqnr_db)) outputs[i] = others[i];
    outputs[i].skipped_samples = skipped;
  }
}

}  // namespace

struct Judge::Measurement {
  struct Part {
    double sqnr_db;
    std::optional<double> divergence;
    metrics::SampleErrors by_sample;
  };

  /// The held-out samples and the fitted ones are of one kind, so together they show the spread.
  void merge(const Measurement& other) {
    keep_worse(outputs, other.outputs, true);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Part& part = other.parts[i];
      if (is_worse(part.sqnr_db, parts[i].sqnr_db)) parts[i] = {part.sqnr_db, part.divergence, parts[i].by_sample};
      parts[i].by_sample.merge(part.by_sample);
    }
    otherwise_decided += other.otherwise_decided;
    work = {work.integer + other.work.integer, work.floating + other.work.floating};
  }

  std::vector<OutputError> outputs;
  std::vector<Part> parts;
  std::size_t otherwise_decided = 0;
  runtime::Work work;
};

Judge::Judge(const FloatModel& source, const Survey& survey, calibrate::Spool& spool, const Settings& settings)
    : settings_(settings),
      samples_(survey.samples()),
      parts_(survey.parts()),
      decisions_(survey.decisions()),
      shown_(survey.judged()),
      loops_(survey.loops()),
      graph_(survey.reference().graph()) {
  runtime::Executor executor = executor_for(survey.reference());
  held_out_ = cases_of(executor, samples_.given(StoredSample::Role::held_out), spool);
  const bool is_quick = settings.effort == Effort::fast;
  fitted_ = cases_of(executor,
                     fitted_within(survey, is_quick ? policy::kQuicklyCheckedSamples : policy::kCheckedSamples), spool);
  std::map<Condition, SampleStore::Samples> varied;
  for (const StoredSample* sample :
       samples_.where([](const StoredSample& each) { return each.condition != Condition::given; }))
    varied[sample->condition].push_back(sample);
  for (const auto& [condition, samples] : varied) variants_[condition] = cases_of(executor, samples, spool);
  if (settings.max_drop) float_score_ = settings.metric ? settings.metric(source.original) : top1(executor, true);
}

SampleStore::Samples Judge::fitted_within(const Survey& survey, const policy::SampleBudget& budget) const {
  const double affordable =
      std::clamp(survey.runs_for(budget.work) - budget.least, held_out_.empty() ? budget.least : 0, budget.most);
  return spread_of(samples_.given(StoredSample::Role::fitted),
                   survey.in_time(static_cast<std::size_t>(affordable), budget));
}

bool Judge::take_more_samples(const Survey& survey, calibrate::Spool& spool) {
  const SampleStore::Samples more = fitted_within(survey, policy::kCheckedSamples);
  if (more.size() <= fitted_.size()) return false;
  runtime::Executor executor = executor_for(survey.reference());
  fitted_ = cases_of(executor, more, spool);
  return true;
}

bool is_failing(const Verdict& verdict, const Settings& settings) {
  return std::ranges::any_of(verdict.parts, [&](const JudgedPart& part) {
    return part.sqnr_db <
           (settings.min_sqnr ? part.bar_db : std::min(policy::kLeastDb, part.bar_db - policy::kTolerableDb));
  });
}

std::vector<Judge::Case> Judge::cases_of(runtime::Executor& executor, const SampleStore::Samples& samples,
                                         calibrate::Spool& spool) {
  std::vector<Case> cases;
  std::size_t bytes = 0, tokens = 0;
  for (const StoredSample* sample : samples) {
    if (bytes >= policy::kMostJudgedBytes || tokens >= policy::kJudgedTokens) break;
    const std::vector<Tensor> inputs = get_all(sample->inputs);
    Case& added = cases.emplace_back(Case{sample->inputs, sample->results});
    added.mask = padding_.mask_of(inputs, [&](const std::vector<Tensor>& tried) { return executor.run(tried); });
    if (!sample->results.empty()) continue;
    std::vector<Tensor> outputs = executor.run(inputs);
    for (const metrics::Part& part : parts_) {
      const std::size_t index = std::ranges::find(shown_, part.values[0]) - shown_.begin();
      if (part.view != metrics::Part::View::divergence || !has_many_predictions(outputs[index])) continue;
      tokens += outputs[index].size() / outputs[index].shape().back();
      outputs[index] =
          added.kept.try_emplace(index, outputs[index], policy::kKeptPredictions).first->second.of(outputs[index]);
    }
    for (const Tensor& output : outputs) bytes += output.byte_size();
    added.outputs = put_all(spool, std::move(outputs));
  }
  return cases;
}

runtime::Executor Judge::executor_for(const ir::Model& model) const {
  ir::Model shown = prepare::repeatable(prepare::without_ml_head(model));
  metrics::impose(decisions_, shown);
  ir::Values outputs;
  for (const std::string& name : shown_) {
    outputs.push_back(shown.find_value(name));
    ensure(outputs.back() != nullptr, "a judged value keeps its name");
  }
  shown.set_graph_outputs(shown.graph(), outputs);
  return {shown, {settings_.run.isa, settings_.run.threads}};
}

double Judge::top1(runtime::Executor& executor, bool is_float) const {
  std::size_t right = 0, rows = 0, classes = 1;
  for (const StoredSample* sample : samples_.where([](const StoredSample& each) { return !each.labels.empty(); })) {
    const Tensor scores = executor.run(get_all(sample->inputs))[0];
    const std::vector<std::int64_t> found = metrics::top_classes(scores);
    for (std::size_t row = 0; row < std::min(sample->labels.size(), found.size()); ++row)
      right += found[row] == sample->labels[row] ? 1 : 0;
    rows += sample->labels.size();
    if (!found.empty()) classes = scores.size() / found.size();
  }
  if (is_float && metrics::is_at_chance(right, rows, classes)) {
    fail_input(
        "it gets {} of {} labels right, which is no better than chance. Check their order, and that they count from 0",
        right, rows);
  }
  return 100 * static_cast<double>(right) / static_cast<double>(std::max<std::size_t>(rows, 1));
}

Judge::Measurement Judge::measure(runtime::Executor& executor, std::span<const Case> cases, Condition condition,
                                  std::size_t& done) const {
  metrics::OutputErrors errors(graph_);
  std::vector<metrics::PartError> part_errors;
  part_errors.reserve(parts_.size());
  for (const metrics::Part& part : parts_) part_errors.emplace_back(part.view);
  std::size_t total = samples();
  for (const auto& [each, varied] : variants_) total += varied.size();
  Measurement result;
  std::vector<Tensor> outputs;
  for (const Case& check : cases) {
    std::vector<Tensor> inputs = get_all(check.inputs);
    if (condition != Condition::given) feed_back(loops_, outputs, inputs);
    outputs = executor.run(inputs);
    for (const auto& [index, kept] : check.kept) outputs[index] = kept.of(outputs[index]);
    const Sample actual = named(shown_, outputs, check.mask),
                 expected = named(shown_, get_all(check.outputs), check.mask);
    errors.add(expected, actual);
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      for (const std::string& name : parts_[i].values) part_errors[i].add(expected.at(name), actual.at(name));
      part_errors[i].end_sample();
    }
    const auto differs = [&](const metrics::Decision& decision) {
      return !are_identical(expected.at(decision.value), actual.at(decision.value));
    };
    result.otherwise_decided += std::ranges::any_of(decisions_, differs) ? 1 : 0;
    const runtime::Work& work = executor.resources().work;
    result.work = {result.work.integer + work.integer, result.work.floating + work.floating};
    if (settings_.progress) settings_.progress("Checking", ++done, total);
  }
  result.outputs = errors.results();
  for (const metrics::PartError& error : part_errors)
    result.parts.push_back({error.sqnr_db(), error.divergence(), error.by_sample()});
  return result;
}

Verdict Judge::verdict_from(const Measurement& measurement, Condition condition) const {
  Verdict verdict{.outputs = measurement.outputs};
  std::map<std::string_view, double> doubts;  // of the whole outputs
  std::set<std::string_view> states;          // in a stream they are no results: their errors show in the others
  for (const StateLoop& loop : loops_) {
    if (condition != Condition::given) states.insert(shown_[loop.output]);
  }
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const metrics::Part& part = parts_[i];
    const auto& [measured, divergence, by_sample] = measurement.parts[i];
    const double bar = settings_.bar_db() - (part.view == metrics::Part::View::centred ? policy::kCentringDb : 0);
    // The worse set holds the worst samples already, so the doubt counts from both sets together.
    const double expected = by_sample.expected_db();
    const double doubt = states.contains(part.output) ? -INFINITY : measured > expected ? measured - expected : 0;
    if (part.description.empty()) doubts[part.output] = doubt;
    verdict.parts.push_back(
        {part.output, part.description, measured - doubt, bar, divergence, description_of(condition)});
  }
  for (OutputError& output : verdict.outputs) output.sqnr_db -= doubts[output.name];
  return verdict;
}

Verdict Judge::operator()(const ir::Model& candidate) const {
  runtime::Executor executor = executor_for(candidate);
  const std::vector<Case>& cases = held_out_.empty() ? fitted_ : held_out_;
  std::size_t done = 0;
  Measurement given = measure(executor, cases, Condition::given, done);
  if (!held_out_.empty() && !fitted_.empty()) given.merge(measure(executor, fitted_, Condition::given, done));
  Verdict verdict = verdict_from(given, Condition::given);
  std::vector<JudgedPart> worst = verdict.parts;
  for (std::size_t i = 0; i < worst.size(); ++i) {
    JudgedPart weakest = {worst[i].output,
                          worst[i].view,
                          given.parts[i].by_sample.weakest_db(),
                          worst[i].bar_db - policy::kWeakestDb,
                          {},
                          "on the weakest tenth of the samples"};
    if (margin_of(weakest) < margin_of(worst[i])) worst[i] = std::move(weakest);
  }
  for (const auto& [condition, varied] : variants_) {
    const Verdict other = verdict_from(measure(executor, varied, condition, done), condition);
    keep_worse(verdict.outputs, other.outputs, false);
    for (std::size_t i = 0; i < worst.size(); ++i) {
      if (margin_of(other.parts[i]) < margin_of(worst[i])) worst[i] = other.parts[i];
    }
  }
  for (const JudgedPart& part : worst) {
    verdict.margin_db = std::min(verdict.margin_db, margin_of(part));  // std::min passes over a NaN in this place
    if (!part.condition.empty()) verdict.parts.push_back(part);
  }
  verdict.otherwise_decided = given.otherwise_decided;

  verdict.integer_share = integer_share_of(given.work);
  if (const auto counted = cases.empty() ? std::nullopt : as_in_target(candidate, settings_.runtime())) {
    runtime::Executor counter = executor_for(*counted);
    counter.run(get_all(cases[0].inputs));
    verdict.integer_share = integer_share_of(counter.resources().work);
  }
  if (settings_.max_drop)
    verdict.drop = float_score_ - (settings_.metric ? settings_.metric(as_file(candidate)) : top1(executor, false));
  return verdict;
}

}  // namespace qfuse::pipeline
