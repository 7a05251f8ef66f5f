#include "statistics_command.h"

#include <fmt/format.h>

#include <charconv>

#include "common_options.h"
#include "job_steps.h"
#include "results.h"

namespace qfuse::cli {
namespace {

/// Job arrays count from 0 or from 1, so N/N is another name for 0/N.
Shard parse_shard(const std::string& word) {
  Shard shard{0, 0};
  const char* end = word.data() + word.size();
  std::from_chars_result read = std::from_chars(word.data(), end, shard.index);
  if (read.ec == std::errc{} && *read.ptr == '/') read = std::from_chars(read.ptr + 1, end, shard.count);
  if (read.ec != std::errc{} || read.ptr != end || shard.count == 0 || shard.index > shard.count)
    throw InputError(fmt::format("--shard: expected I/N with I at most N, as in 0/4, found {:?}", word));
  return {shard.index % shard.count, shard.count};
}

}  // namespace

void add_calibrate(CLI::App& app, Arguments& arguments) {
  app.description("Saves the statistics of a model's tensors, which the main job takes as --stats.");
  add_model(app, "MODEL", arguments.model, "The float model");
  app.add_option("-o,--output", arguments.output, "Where to write the statistics")->required()->option_text("FILE");
  app.add_option_function<std::string>(
         "--shard", [&](const std::string& word) { arguments.shard = parse_shard(word); },
         "Take every Nth sample. I runs from 0 to N-1, or from 1 to N")
      ->option_text("I/N");
  add_target(app, arguments.quantize.options.target, "");
  add_common(app, arguments);
}

void calibrate_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  check_output(arguments, arguments.output);
  const Statistics statistics =
      collect_statistics(model, *open_samples(arguments, model),
                         {arguments.shard, arguments.run, progress_for(arguments), arguments.quantize.options.target});
  statistics.save(arguments.output);
  print(CalibrateOutcome{arguments.output.string(), statistics.samples()}, arguments);
}

void add_stats(CLI::App& app, QuantizeArguments& arguments) {
  app.add_option("--stats", arguments.statistics, "What calibrate saved, in place of --data")
      ->option_text("FILE...")
      ->excludes("--data")
      ->group("Advanced");
}

Statistics merged_statistics(const std::vector<std::filesystem::path>& paths) {
  // One file at a time, so that memory does not grow with the number of shards.
  Statistics merged = Statistics::load(paths.at(0));
  for (const std::filesystem::path& path : std::span(paths).subspan(1))
    merged = Statistics::merge(std::array{merged, Statistics::load(path)});
  return merged;
}

}  // namespace qfuse::cli
