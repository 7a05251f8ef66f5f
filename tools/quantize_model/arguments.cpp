#include "arguments.h"

#include <CLI/CLI.hpp>

namespace qfuse::cli {
namespace {

constexpr char kOtherCommands[] = R"(Other commands, each with its own --help:
  quantize-model compare FLOAT QUANTIZED --data PATH   measure what was lost
  quantize-model run MODEL --data PATH -o OUT.npz      save a model's outputs
  quantize-model bench MODEL --data PATH               time a model
  quantize-model convert QUANTIZED -o OUT --format F   rewrite a quantized model
  quantize-model inspect MODEL                         say what is quantized, and how)";

/// The first choice is the default.
template <class T>
void add_choice(CLI::App& app, const std::string& name, T& target,
                const std::vector<std::pair<std::string, T>>& choices, const std::string& description) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& [word, value] : choices) names.push_back(word);
  const auto store = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  app.add_option_function<std::string>(name, store, description)
      ->check(CLI::IsMember(names))
      ->option_text(CLI::detail::join(names, "|"));
}

void add_model(CLI::App& app, const std::string& name, std::filesystem::path& path, const std::string& description) {
  app.add_option(name, path, description)->required()->option_text(" ");
}

void add_format(CLI::App& app, Format& format) {
  add_choice<Format>(app, "--format", format,
                     {{"qdq", Format::qdq}, {"qoperator", Format::qoperator}, {"fake-quant", Format::fake_quant}}, "");
}

void add_printing(CLI::App& app, Arguments& arguments) {
  app.add_flag("--json", arguments.json, "Print the result as JSON");
  if (arguments.command == Command::bench || arguments.command == Command::inspect) return;
  app.add_flag("--quiet", arguments.quiet, "Show no progress, and no summary of what was written");
}

void add_model_output(CLI::App& app, Arguments& arguments) {
  app.add_option("-o,--output", arguments.output, "Where to write the quantized model")
      ->required()
      ->option_text("FILE");
  app.add_flag("--external-data", arguments.save.external_data, "Put the weights in a second file");
}

void add_common(CLI::App& app, Arguments& arguments) {
  app.add_option("--data", arguments.data, "Samples: an .npz or .npy file, or a folder of them")
      ->required()
      ->option_text("PATH");
  app.add_option("--threads", arguments.run.threads, "Default: one per core")->option_text("N");
  app.add_option("--isa", arguments.run.isa, "auto, scalar, avx2, avx-vnni, avx512bw or avx512-vnni")
      ->option_text("NAME");
  add_printing(app, arguments);
}

void add_quantize(CLI::App& app, Arguments& arguments) {
  QuantizeOptions& options = arguments.quantize;
  app.description(
      "Quantizes a float ONNX model to 8 bits, and reports what that cost. Of several choices, the first is the "
      "default.");
  app.footer(kOtherCommands);
  app.set_version_flag("--version", "quantize-model " + std::string(version()));
  add_model(app, "MODEL", arguments.model, "The float model");
  add_model_output(app, arguments);
  add_common(app, arguments);
  add_format(app, options.format);
  add_choice<Method>(app, "--method", options.method,
                     {{"auto", Method::automatic},
                      {"minmax", Method::minmax},
                      {"mse", Method::mse},
                      {"entropy", Method::entropy},
                      {"percentile", Method::percentile}},
                     "How activation ranges are chosen");
  app.add_option("--percentile", options.percentile, "For --method percentile. Default: 99.999")->option_text("P");
  add_choice<ElementType>(app, "--activations", options.activations,
                          {{"uint8", ElementType::uint8}, {"int8", ElementType::int8}}, "");
  app.add_flag("--symmetric", options.symmetric, "Centre activation ranges on zero");
  app.add_flag("--reduce-range", options.reduce_range, "Keep activations within 0..127");
  add_choice<ElementType>(app, "--weights", options.weights,
                          {{"int8", ElementType::int8}, {"uint8", ElementType::uint8}}, "");
  app.add_option("--opset", options.max_opset, "The newest opset that the result may use")->option_text("N");
  app.add_flag("--integer-io", options.integer_io, "Make the graph's inputs and outputs 8-bit");
  app.callback([&] {
    if (app.count("--percentile") > 0 && options.method != Method::percentile)
      throw InputError("--percentile needs --method percentile");
  });
}

void add_compare(CLI::App& app, Arguments& arguments) {
  app.description("Measures how far a quantized model's outputs are from the float model's.");
  add_model(app, "FLOAT", arguments.model, "The reference");
  add_model(app, "QUANTIZED", arguments.candidate, "The model to judge");
  add_common(app, arguments);
  app.add_option("--labels", arguments.labels, "One class index per line; adds both accuracies")->option_text("FILE");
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
  add_format(app, arguments.quantize.format);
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

constexpr Entry kMainJob{"", Command::quantize, add_quantize};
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
