#include "commands.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

#include "progress_bar.h"

namespace qfuse::cli {
namespace {

namespace fs = std::filesystem;

Progress progress_for(const Arguments& arguments) { return arguments.quiet ? Progress{} : make_progress_bar(); }

/// Finds the usual mistakes before the work, and not after it.
void check_output(const Arguments& arguments) {
  const fs::path& path = arguments.output;
  std::error_code error;
  for (const fs::path& input : {arguments.model, arguments.data}) {
    if (fs::equivalent(path, input, error))
      throw InputError(fmt::format("{}: the output would replace an input", path.string()));
  }
  if (arguments.command == Command::run) return;
  if (fs::is_directory(path, error))
    throw InputError(fmt::format("{}: expected a file to write, found a folder", path.string()));
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access(folder.c_str(), W_OK) != 0) {
    throw InputError(fmt::format("{}: cannot be written: {}", path.string(), std::generic_category().message(errno)));
  }
}

/// Runs it once, which checks it and packs the weights.
Sample first_sample(Session& session, const fs::path& path) {
  const auto data = open_data(path);
  const std::optional<Sample> sample = data->next();
  try {
    if (!sample) throw InputError("expected at least one sample, found none");
    session.run(*sample);
    return *sample;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", data->name(), error.what()));
  }
}

}  // namespace

QuantizeOutcome quantize_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  const auto data = open_data(arguments.data);
  check_output(arguments);
  QuantizeOptions options = arguments.quantize;
  options.run = arguments.run;
  options.progress = progress_for(arguments);
  const QuantizeResult result = quantize(model, *data, options);
  result.model.save(arguments.output, arguments.save);
  return {arguments.output.string(), result.report};
}

CompareOutcome compare_command(const Arguments& arguments) {
  const Model reference = Model::load(arguments.model), candidate = Model::load(arguments.candidate);
  CompareOptions options{.run = arguments.run, .progress = progress_for(arguments)};
  if (!arguments.labels.empty()) options.labels = read_labels(arguments.labels);
  return {arguments.model.string(), arguments.candidate.string(),
          compare(reference, candidate, *open_data(arguments.data), options)};
}

RunOutcome run_command(const Arguments& arguments) {
  Session session(Model::load(arguments.model), arguments.run);
  const auto data = open_data(arguments.data);
  check_output(arguments);
  return {arguments.output.string(), session.run(*data, *create_data(arguments.output), progress_for(arguments))};
}

InspectOutcome convert_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  check_output(arguments);
  const Model result = convert(model, arguments.quantize.format);
  InspectOutcome outcome{arguments.output.string(), inspect(result)};
  result.save(arguments.output, arguments.save);
  return outcome;
}

InspectOutcome inspect_command(const Arguments& arguments) {
  return {arguments.model.string(), inspect(Model::load(arguments.model))};
}

BenchOutcome bench_command(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  constexpr std::size_t kFewestRuns = 3;
  Session session(Model::load(arguments.model), arguments.run);
  const Sample sample = first_sample(session, arguments.data);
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
