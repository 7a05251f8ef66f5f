#include "arguments.h"

#include <fmt/format.h>

#include <charconv>

#include "common_options.h"

namespace qfuse::cli {
namespace {

void add_main_job(CLI::App& app, Arguments& arguments) {
  add_quantize(app, arguments);
  app.set_version_flag("--version", fmt::format("quantize-model {} ({})", version(), default_isa()),
                       "Print the version, and the instruction set in use")
      ->group("Advanced");
}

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

void add_calibrate(CLI::App& app, Arguments& arguments) {
  app.description("Saves the statistics of a model's tensors, which the main job takes as --stats.");
  add_model(app, "MODEL", arguments.model, "The float model");
  add_option(app, "-o,--output", arguments.output, "FILE", "Where to write the statistics")->required();
  app.add_option_function<std::string>(
         "--shard", [&](const std::string& word) { arguments.shard = parse_shard(word); },
         "Take every Nth sample. I runs from 0 to N-1, or from 1 to N")
      ->option_text("I/N");
  add_job_option(app, arguments, "target");
  add_common(app, arguments);
}

void add_run(CLI::App& app, Arguments& arguments) {
  app.description("Runs a model on every sample, and saves its outputs.");
  add_model(app, "MODEL", arguments.model, "A float or quantized model");
  add_option(app, "-o,--output", arguments.output, "PATH", "An .npz file, or a new folder for one file per sample")
      ->required();
  add_common(app, arguments);
}

void add_bench(CLI::App& app, Arguments& arguments) {
  app.description("Times a model on the first sample, after a warm-up, or a folder's generator in tokens per second.");
  add_model(app, "MODEL", arguments.model, "A float or quantized model, or a folder");
  add_common(app, arguments);
  add_option(app, "--seconds", arguments.seconds, "S", "How long to measure. Default: 1")
      ->check(CLI::Range(0.0, 3600.0));
  add_option(app, "--prompt-tokens", arguments.prompt_tokens, "N", "For a language model's folder. Default: 256");
  app.add_flag("--profile", arguments.profile, "Give the time of each node");
}

void add_convert(CLI::App& app, Arguments& arguments) {
  app.description("Rewrites a model that is quantized, or was trained with fake quantization, in another format.");
  add_model(app, "QUANTIZED", arguments.model, "From any tool");
  add_model_output(app, arguments);
  add_job_option(app, arguments, "format");
  add_option(app, {"target", options::Choice(&arguments.target, options::named(kTargets)), "",
                   "Also adapt types and biases to this runtime"});
  add_job_option(app, arguments, "input-shape");
  add_printing(app, arguments);
}

void add_inspect(CLI::App& app, Arguments& arguments) {
  app.description("Says what a model has quantized, and how, or what a runtime will do with it.");
  add_model(app, "MODEL", arguments.model, "From any tool");
  add_option(app, {"target", options::Choice(&arguments.target, options::named(kTargets)), "",
                   "List what this runtime will refuse, run in float or saturate on"});
  add_printing(app, arguments);
}

struct Entry {
  std::string_view word;
  Command command;
  void (*add_options)(CLI::App&, Arguments&);
  std::string_view examples;
};

constexpr Entry kMainJob{"", Command::quantize, add_main_job, R"(
  quantize-model whisper-tiny/ --data recordings/ -o whisper-int8/
  quantize-model model.onnx --data calib.npz -o int8.onnx
  quantize-model resnet.onnx --data photos --preprocess imagenet -o int8.onnx

Other commands, each with its own --help:
  compare  measure what was lost      convert    rewrite a quantized model
  run      save a model's outputs     inspect    say what is quantized, and how
  bench    time a model               calibrate  save statistics for --stats
)"};

constexpr Entry kCommands[] = {{"compare", Command::compare, add_compare, R"(
  quantize-model compare smollm2/ smollm2-int8/ --data held-out.txt
  quantize-model compare model.onnx int8.onnx --data test.npz
  quantize-model compare resnet.onnx int8.onnx --data photos \
      --preprocess imagenet --labels labels.csv
)"},
                               {"run", Command::run, add_run, R"(
  quantize-model run int8.onnx --data test.npz -o outputs.npz
  quantize-model run yolo.onnx --data photos --preprocess yolo -o outputs
)"},
                               {"bench", Command::bench, add_bench, R"(
  quantize-model bench int8.onnx --data test.npz
  quantize-model bench int8.onnx --data test.npz --threads 1 --profile
  quantize-model bench smollm2-int4/
)"},
                               {"calibrate", Command::calibrate, add_calibrate, R"(
  quantize-model calibrate model.onnx --data calib.npz -o all.stats
  quantize-model calibrate model.onnx --data samples --shard 0/4 -o 0.stats
)"},
                               {"convert", Command::convert, add_convert, R"(
  quantize-model convert qdq.onnx -o fused.onnx --format qoperator
)"},
                               {"inspect", Command::inspect, add_inspect, R"(
  quantize-model inspect int8.onnx
  quantize-model inspect int8.onnx --target tensorrt --json
)"}};

/// The main job takes a mistyped command for its model, and then complains of something else.
std::string unknown_command(const std::string& word) {
  std::error_code ignored;
  if (word.empty() || word.find_first_of("-./") != std::string::npos || std::filesystem::exists(word, ignored))
    return "";
  if (word == "quantize") return "quantizing needs no command word, so begin with the model";
  std::vector<std::string> known;
  for (const Entry& entry : kCommands) known.emplace_back(entry.word);
  return fmt::format("{:?} is neither a command nor a file{}", word, suggestion(word, known));
}

/// CLI11 first reports what is missing, which is often just the option that was mistyped.
std::string unknown_option(const CLI::App& app) {
  std::vector<std::string> known;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (const std::string& word : app.remaining()) {
    const std::string name = word.substr(0, word.find('='));
    if (name.starts_with('-') && name != "--") return fmt::format("unknown option {}{}", name, suggestion(name, known));
  }
  return "";
}

}  // namespace

std::optional<Arguments> parse_arguments(int count, char** words) {
  // The main job has no word of its own, so each command is a parser of its own and not a CLI11 subcommand.
  const auto* found = std::ranges::find(kCommands, count > 1 ? words[1] : "", &Entry::word);
  const int skipped = found == std::end(kCommands) ? 0 : 1;
  const Entry& entry = skipped == 1 ? *found : kMainJob;
  const std::string name = skipped == 1 ? "quantize-model " + std::string(entry.word) : "quantize-model";

  Arguments arguments{.command = entry.command};
  CLI::App app("", name);
  entry.add_options(app, arguments);
  add_help(app, fmt::format("Examples:{}", entry.examples));
  try {
    app.parse(count - skipped, words + skipped);
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::string message = skipped == 0 && count > 1 ? unknown_command(words[1]) : "";
    if (message.empty()) message = unknown_option(app);
    if (message.empty()) message = error.what();
    throw InputError(message.ends_with('?') ? message : fmt::format("{}; see {} --help", message, name));
  }
  // An unset shell variable must not pass for an option that was left out.
  for (const CLI::Option* option : app.get_options()) {
    if (std::ranges::count(option->results(), "") > 0) throw InputError(option->get_name() + ": its value is empty");
  }
  return arguments;
}

}  // namespace qfuse::cli
