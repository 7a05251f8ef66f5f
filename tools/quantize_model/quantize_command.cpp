#include "commands.h"
#include "job_steps.h"

namespace qfuse::cli {
namespace {

void check_outputs(const Arguments& arguments) {
  const QuantizeArguments& own = arguments.quantize;
  std::vector<std::filesystem::path> taken{own.config, own.plan};
  taken.insert(taken.end(), own.statistics.begin(), own.statistics.end());
  for (const std::filesystem::path& path : {arguments.output, own.plan_output, own.html}) {
    if (path.empty()) continue;
    check_output(arguments, path, taken);
    taken.push_back(path);
  }
}

Statistics merged_statistics(const std::vector<std::filesystem::path>& paths) {
  // One file at a time, so that memory does not grow with the number of shards.
  Statistics merged = Statistics::load(paths.at(0));
  for (const std::filesystem::path& path : std::span(paths).subspan(1))
    merged = Statistics::merge(std::array{merged, Statistics::load(path)});
  return merged;
}

QuantizeResult run_job(const Arguments& arguments, const Model& model, const std::vector<std::int64_t>& labels) {
  const QuantizeArguments& own = arguments.quantize;
  if (!own.plan.empty()) return apply_plan(model, Plan::load(own.plan), own.options.format);
  QuantizeOptions options = job_options(arguments);
  if (!own.statistics.empty()) return quantize(model, merged_statistics(own.statistics), options);
  if (arguments.data.empty()) return quantize(model, options);
  if (!options.max_drop && !arguments.data_options.labels.empty() && own.html.empty())
    throw InputError("--labels needs --max-drop or --html");
  if (options.max_drop) options.labels = labels;
  return quantize(model, *open_samples(arguments, model), options);
}

void write_page(const Arguments& arguments, const Model& model, const QuantizeResult& result,
                std::vector<std::int64_t> labels) {
  CompareOptions options{.labels = std::move(labels), .run = arguments.run, .progress = progress_for(arguments)};
  CandidateReport page{.comparison = compare(model, result.model, *open_samples(arguments, model), options),
                       .float_nodes = result.report.float_nodes,
                       .warnings = result.report.warnings};
  page.comparison.candidate.name = arguments.output.string();
  if (!result.report.acceptable || arguments.quantize.options.min_sqnr || arguments.quantize.options.max_drop)
    page.passed = result.report.acceptable;
  page.warnings.emplace_back(kCalibratedOnThese);
  write_html(arguments.quantize.html, {&page, 1});
}

}  // namespace

ExitStatus quantize_command(const Arguments& arguments) {
  const QuantizeArguments& own = arguments.quantize;
  if (!own.html.empty() && own.options.integer_io) throw InputError("--html cannot be used with --integer-io");
  const Model model = Model::load(arguments.model);
  check_outputs(arguments);
  const bool has_use_for_labels = !arguments.data.empty() && (!own.html.empty() || own.options.max_drop);
  const std::vector labels = has_use_for_labels ? labels_for(arguments, model) : std::vector<std::int64_t>{};
  const QuantizeResult result = run_job(arguments, model, labels);
  if (!own.plan_output.empty()) result.plan.save(own.plan_output);
  if (!own.html.empty()) write_page(arguments, model, result, labels);
  // Last, so that a job that fails leaves the earlier one.
  const std::optional<std::string> data_path = result.model.save(arguments.output, arguments.save);
  print(QuantizeOutcome{arguments.output.string(), result.report, data_path, arguments.model.string(), own.verbose},
        arguments);
  return finish_job(arguments, result.report.warnings, result.report.acceptable);
}

}  // namespace qfuse::cli
