#include "arguments.h"

#include "common_options.h"

namespace qfuse::cli {
namespace {

constexpr char kOtherCommands[] = R"(Other commands, each with its own --help:
  quantize-model compare FLOAT QUANTIZED --data PATH   measure what was lost
  quantize-model run MODEL --data PATH -o OUT.npz      save a model's outputs
  quantize-model bench MODEL --data PATH               time a model
  quantize-model convert QUANTIZED -o OUT --format F   rewrite a quantized model
  quantize-model inspect MODEL                         say what is quantized, and how)";

void add_main_job(CLI::App& app, Arguments& arguments) {
  app.footer(kOtherCommands);
  app.set_version_flag("--version", "quantize-model " + std::string(version()));
  add_quantize(app, arguments);
}

void add_run(CLI::App& app, Arguments& arguments) {
  app.description("Runs a model on every sample, and saves its outputs.");
  add_model(app, "MODEL", arguments.model, "A float or quantized model");
  app.add_option("-o,--output", arguments.output, "An .npz file, or a new folder for one file per sample")
      ->required()
      ->option_text("PATH");
  add_common(app, arguments);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  app.description("Times a model on the first sample, after a warm-up.");
  add_model(app, "MODEL", arguments.model, "A float or quantized model");
  add_common(app, arguments);
  app.add_option("--seconds", arguments.seconds, "How long to measure. Default: 1")
      ->check(CLI::Range(0.0, 3600.0))
      ->option_text("S");
  app.add_flag("--profile", arguments.profile, "Give the time of each node");
}

void add_convert(CLI::App& app, Arguments& arguments) {
  app.description("Rewrites a model that is quantized, or was trained with fake quantization, in another format.");
  add_model(app, "QUANTIZED", arguments.model, "From any tool");
  add_model_output(app, arguments);
  add_format(app, arguments.format);
  add_printing(app, arguments);
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  app.description("Says what a model has quantized, and how.");
  add_model(app, "MODEL", arguments.model, "From any tool");
  add_printing(app, arguments);
}

struct Entry {
  std::string_view word;
  Command command;
  void (*add_options)(CLI::App&, Arguments&);
};

constexpr Entry kMainJob{"", Command::quantize, add_main_job};
constexpr Entry kCommands[] = {{"compare", Command::compare, add_compare},
                               {"run", Command::run, add_run},
                               {"bench", Command::bench, add_bench},
                               {"convert", Command::convert, add_convert},
                               {"inspect", Command::inspect, add_inspect}};

}  // namespace

std::optional<Arguments> parse_arguments(int count, char** words) {
  // The main job has no word of its own, so each command is a parser of its own and not a CLI11 subcommand.
  const auto* found = std::ranges::find(kCommands, count > 1 ? words[1] : "", &Entry::word);
  const int skipped = found == std::end(kCommands) ? 0 : 1;
  const Entry& entry = skipped == 1 ? *found : kMainJob;
  const std::string name = skipped == 1 ? "quantize-model " + std::string(entry.word) : "quantize-model";

  Arguments arguments{.command = entry.command};
  CLI::App app("", name);
  app.get_formatter()->enable_footer_formatting(false);
  entry.add_options(app, arguments);
  try {
    app.parse(count - skipped, words + skipped);
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) + "; see " + name + " --help");
  }
  return arguments;
}

}  // namespace qfuse::cli
