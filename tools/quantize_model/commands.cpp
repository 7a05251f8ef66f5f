#include "commands.h"

#include <fmt/format.h>

#include <chrono>
#include <set>

#include "interruption.h"
#include "job_steps.h"
#include "messages.h"

namespace qfuse::cli {
namespace {

/// Runs it once, which checks it and packs the weights.
Sample first_sample(Session& session, DataSource& data) {
  const std::optional<Sample> sample = data.next();
  try {
    if (!sample) throw InputError("expected at least one sample, found none");
    session.run(*sample);
    return *sample;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", data.name(), error.what()));
  }
}

/// What converting could not cure, once for each reason.
void warn_of_findings(const Audit& audit) {
  std::set<std::string> reasons;
  for (const Finding& finding : audit.findings) {
    if (!reasons.insert(finding.reason).second) continue;
    const auto others = std::ranges::count(audit.findings, finding.reason, &Finding::reason) - 1;
    print_warning(fmt::format("{} {:?}{} will {}: {}. The cure: {}", finding.op, finding.name,
                              others > 0 ? fmt::format(" and {} more", others) : "",
                              finding.fault == Fault::saturates ? "saturate" : "run in float", finding.reason,
                              finding.cure));
  }
}

}  // namespace

RunOutcome calibrate_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  check_output(arguments, arguments.output);
  const Statistics statistics =
      collect_statistics(model, *open_samples(arguments, model),
                         {arguments.shard, arguments.run, progress_for(arguments), arguments.quantize.options.target});
  statistics.save(arguments.output);
  return {"statistics", arguments.output.string(), statistics.samples()};
}

RunOutcome run_command(Arguments arguments) {
  arguments.data_options.from_start = true;
  const Model model = Model::load(arguments.model);
  Session session(model, arguments.run);
  const auto data = open_samples(arguments, model);
  check_output(arguments, arguments.output);
  RunOutcome outcome{"outputs", arguments.output.string(), 0};
  // A folder has a name while it is written, unlike a file.
  with_orderly_interruption(progress_for(arguments), [&](const Progress& progress) {
    outcome.samples = session.run(*data, *create_data(arguments.output), progress);
  });
  return outcome;
}

InspectOutcome convert_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  check_output(arguments, arguments.output);
  const QuantizeOptions& options = arguments.quantize.options;
  const Model result = convert(options.input_shapes.empty() ? model : with_input_shapes(model, options.input_shapes),
                               options.format, arguments.target);
  InspectOutcome outcome{arguments.output.string(), inspect(result)};
  result.save(arguments.output, arguments.save);
  if (arguments.target) warn_of_findings(audit(result, *arguments.target));
  return outcome;
}

InspectOutcome inspect_command(const Arguments& arguments) {
  return {arguments.model.string(), inspect(Model::load(arguments.model))};
}

AuditOutcome audit_command(const Arguments& arguments, Target target) {
  return {arguments.model.string(), audit(Model::load(arguments.model), target)};
}

BenchOutcome bench_command(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kFewestRuns = 3;
  const Model model = Model::load(arguments.model);
  if (arguments.prompt_tokens) throw InputError("--prompt-tokens: it takes a folder, and not one graph's file");
  Session session(model, arguments.run);
  const Sample sample = first_sample(session, *open_samples(arguments, model));
  session.run(sample);

  std::vector<NodeTime> profile = arguments.profile ? session.node_times() : std::vector<NodeTime>{};
  std::vector<double> times;
  const auto deadline = Clock::now() + std::chrono::duration<double>(arguments.seconds);
  while (times.size() < kFewestRuns || Clock::now() < deadline) {
    const auto start = Clock::now();
    session.run(sample);
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    if (!arguments.profile) continue;
    const std::vector<NodeTime> latest = session.node_times();
    for (std::size_t i = 0; i < profile.size(); ++i)
      profile[i].milliseconds = std::min(profile[i].milliseconds, latest[i].milliseconds);
  }
  std::ranges::sort(times);
  return {times.front(), times[times.size() / 2], times.size(), session.isa(), session.threads(), std::move(profile)};
}

}  // namespace qfuse::cli
