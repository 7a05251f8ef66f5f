#include "pipeline/guard/judge.h"

#include <chrono>

#include "core/identical.h"
#include "io/model_access.h"
#include "metrics/output_errors.h"
#include "prepare/copies.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::pipeline {
namespace {

constexpr std::size_t kTimedRuns = 3;

/// Lowers `least` to this run's time.
std::vector<Tensor> timed_run(runtime::Executor& executor, const std::vector<Tensor>& inputs, double& least) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<Tensor> outputs = executor.run(inputs);
  least = std::min(least, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  return outputs;
}

Sample named(const std::vector<std::string>& names, const std::vector<Tensor>& tensors) {
  Sample sample;
  for (std::size_t i = 0; i < names.size(); ++i) sample[names[i]] = tensors[i];
  return sample;
}

double integer_share_of(const runtime::Work& work) {
  return static_cast<double>(work.integer) /
         static_cast<double>(std::max<std::int64_t>(work.integer + work.floating, 1));
}

/// The model with float weights for its ConvTransposes, if it has any with quantized ones.
std::optional<ir::Model> with_float_conv_transposes(const ir::Model& model) {
  const auto weight_of = [](const ir::Node& node) {
    return node.is("ConvTranspose") ? qdq::dequantize_of(node.input(1)) : nullptr;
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

void keep_worse(Verdict& verdict, const Verdict& other) {
  const auto is_worse = [](const auto& left, const auto& right) {
    return left.sqnr_db < right.sqnr_db || std::isnan(right.sqnr_db);
  };
  for (std::size_t i = 0; i < verdict.outputs.size(); ++i) {
    const std::size_t skipped = verdict.outputs[i].skipped_samples + other.outputs[i].skipped_samples;
    if (is_worse(other.outputs[i], verdict.outputs[i])) verdict.outputs[i] = other.outputs[i];
    verdict.outputs[i].skipped_samples = skipped;
  }
  for (std::size_t i = 0; i < verdict.parts.size(); ++i) {
    if (is_worse(other.parts[i], verdict.parts[i])) verdict.parts[i] = other.parts[i];
  }
  verdict.doubtful_outputs.insert(other.doubtful_outputs.begin(), other.doubtful_outputs.end());
  verdict.otherwise_decided += other.otherwise_decided;
  verdict.margin_db = std::min(verdict.margin_db, other.margin_db);
  verdict.milliseconds = std::min(verdict.milliseconds, other.milliseconds);
}

}  // namespace

Judge::Judge(const FloatModel& source, const Survey& survey, calibrate::Spool& spool, const Settings& settings)
    : settings_(settings),
      samples_(survey.samples()),
      parts_(survey.parts()),
      decisions_(survey.decisions()),
      shown_(survey.judged()) {
  const auto [work, least, most] =
      settings.effort == Effort::fast ? policy::kQuicklyCheckedSamples : policy::kCheckedSamples;
  const auto fitted = static_cast<std::size_t>(
      std::clamp(survey.runs_for(work) - least, samples_.held_out().empty() ? least : 0, most));
  runtime::Executor executor = executor_for(source.model);
  held_out_ = cases_of(executor, samples_.held_out(), samples_.held_out(&StoredSample::results), spool);
  fitted_ = cases_of(executor, spread_of(samples_.for_fitting(), fitted),
                     spread_of(samples_.for_fitting(&StoredSample::results), fitted), spool);
  if (settings.max_drop) float_score_ = settings.metric ? settings.metric(source.original) : top1(executor);
}

std::vector<Judge::Case> Judge::cases_of(runtime::Executor& executor, std::span<const calibrate::Spooled> samples,
                                         std::span<const calibrate::Spooled> results, calibrate::Spool& spool) {
  std::vector<Case> cases;
  std::size_t bytes = 0;
  for (const calibrate::Spooled& inputs : samples) {
    if (bytes >= policy::kMostJudgedBytes) break;
    if (const calibrate::Spooled& known = results[cases.size()]; !known.empty() && cases.size() >= kTimedRuns) {
      cases.push_back({inputs, known});
      continue;
    }
    std::vector<Tensor> outputs = timed_run(executor, get_all(inputs), float_milliseconds_);
    for (const Tensor& output : outputs) bytes += output.byte_size();
    cases.push_back({inputs, put_all(spool, std::move(outputs))});
  }
  return cases;
}

runtime::Executor Judge::executor_for(const ir::Model& model) const {
  ir::Model shown = prepare::repeatable(model);
  metrics::impose(decisions_, shown);
  ir::Values outputs;
  for (const std::string& name : shown_) {
    outputs.push_back(shown.find_value(name));
    ensure(outputs.back() != nullptr, "a judged value keeps its name");
  }
  shown.set_graph_outputs(shown.graph(), outputs);
  return {shown, {settings_.run.isa, settings_.run.threads}};
}

double Judge::top1(runtime::Executor& executor) const {
  double right = 0, rows = 0;
  for (const StoredSample& sample : samples_.all()) {
    const std::vector<std::int64_t> classes = metrics::top_classes(executor.run(get_all(sample.inputs))[0]);
    for (std::size_t row = 0; row < std::min(sample.labels.size(), classes.size()); ++row)
      right += classes[row] == sample.labels[row] ? 1 : 0;
    rows += static_cast<double>(sample.labels.size());
  }
  return 100 * right / std::max(rows, 1.0);
}

Verdict Judge::measure(runtime::Executor& executor, const ir::Graph& graph, std::span<const Case> cases,
                       std::size_t done) const {
  metrics::OutputErrors errors(graph);
  std::vector<metrics::PartError> part_errors;
  part_errors.reserve(parts_.size());
  for (const metrics::Part& part : parts_) part_errors.emplace_back(part.view);
  Verdict verdict{.milliseconds = INFINITY};
  runtime::Work work;
  for (const Case& check : cases) {
    const Sample actual = named(shown_, timed_run(executor, get_all(check.inputs), verdict.milliseconds));
    const Sample expected = named(shown_, get_all(check.outputs));
    errors.add(expected, actual);
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      for (const std::string& name : parts_[i].values) part_errors[i].add(expected.at(name), actual.at(name));
      part_errors[i].end_sample();
    }
    const auto differs = [&](const metrics::Decision& decision) {
      return !are_identical(expected.at(decision.value), actual.at(decision.value));
    };
    verdict.otherwise_decided += std::ranges::any_of(decisions_, differs) ? 1 : 0;
    work = {work.integer + executor.resources().work.integer, work.floating + executor.resources().work.floating};
    if (settings_.progress) settings_.progress("Checking", ++done, samples());
  }
  verdict.outputs = errors.results();
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const metrics::PartError& error = part_errors[i];
    const double bar = settings_.bar_db() - (parts_[i].view == metrics::Part::View::centred ? policy::kCentringDb : 0);
    verdict.parts.push_back({parts_[i].output, parts_[i].description, error.sqnr_db(), bar, error.divergence()});
    const double doubt = policy::kHeavyTail * std::max(error.uncertainty_db() - policy::kUsualUncertaintyDb, 0.0);
    if (doubt > policy::kNotableDoubtDb && error.sqnr_db() - 2 * doubt < bar)
      verdict.doubtful_outputs.insert(parts_[i].output);
    // std::min passes over a NaN in this place.
    verdict.margin_db = std::min(verdict.margin_db, error.sqnr_db() - doubt - bar);
  }
  verdict.integer_share = integer_share_of(work);
  return verdict;
}

Verdict Judge::operator()(const ir::Model& candidate) const {
  runtime::Executor executor = executor_for(candidate);
  const std::vector<Case>& cases = held_out_.empty() ? fitted_ : held_out_;
  Verdict verdict = measure(executor, candidate.graph(), cases, 0);
  if (!held_out_.empty() && !fitted_.empty())
    keep_worse(verdict, measure(executor, candidate.graph(), fitted_, held_out_.size()));
  // The executor has an integer ConvTranspose, and the share must not count it for a target that has none.
  const auto as_in_target = settings_.runtime().integer_conv_transpose || cases.empty()
                                ? std::nullopt
                                : with_float_conv_transposes(candidate);
  if (as_in_target) {
    runtime::Executor counter = executor_for(*as_in_target);
    counter.run(get_all(cases[0].inputs));
    verdict.integer_share = integer_share_of(counter.resources().work);
  }
  if (settings_.max_drop)
    verdict.drop =
        float_score_ -
        (settings_.metric ? settings_.metric(ModelAccess::wrap(candidate.clone(), "a candidate")) : top1(executor));
  return verdict;
}

double Judge::speedup(const ir::Model& model, const ir::Model& candidate) const {
  runtime::Executor before = executor_for(model), after = executor_for(candidate);
  const std::vector<Tensor> inputs = get_all((held_out_.empty() ? fitted_ : held_out_).at(0).inputs);
  double least_before = INFINITY, least_after = INFINITY;
  // The first run of each also packs its weights.
  for (std::size_t turn = 0; turn <= kTimedRuns; ++turn) {
    timed_run(before, inputs, least_before);
    timed_run(after, inputs, least_after);
  }
  return least_before / least_after;
}

}  // namespace qfuse::pipeline
