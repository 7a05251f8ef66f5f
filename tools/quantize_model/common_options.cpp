#include "common_options.h"

namespace qfuse::cli {

CLI::Validator one_of(const std::vector<std::string>& names) {
  const auto check = [names](const std::string& word) -> std::string {
    if (std::ranges::count(names, word) > 0) return "";
    return "expected one of " + CLI::detail::join(names, ", ") + ", found \"" + word + '"' + suggestion(word, names);
  };
  return {check, ""};
}

void add_model(CLI::App& app, const std::string& name, std::filesystem::path& path, const std::string& description) {
  app.add_option(name, path, description)->required()->option_text(" ");
}

void add_format(CLI::App& app, Format& format) {
  add_choice<Format>(app, "--format", format,
                     {{"qdq", Format::qdq}, {"qoperator", Format::qoperator}, {"fake-quant", Format::fake_quant}}, "");
}

CLI::Option* add_input_shapes(CLI::App& app, QuantizeOptions& options) {
  const auto store = [&](const std::string& word) { add_input_shape(word, options); };
  return app.add_option_function<std::string>("--input-shape", store, "Fix an input's shape. It may be repeated")
      ->trigger_on_parse()
      ->option_text("NAME=1x3x...");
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
  app.add_flag("--external-data", arguments.save.external_data, "Put the weights in a second file")->group("Advanced");
}

void add_common(CLI::App& app, Arguments& arguments) {
  add_data(app, arguments);
  app.add_option("--threads", arguments.run.threads, "Default: one per core")->option_text("N");
  app.add_option("--isa", arguments.run.isa,
                 "auto, scalar, avx2, avx-vnni, avx512bw, avx512-vnni, neon, neon-dotprod or neon-i8mm")
      ->option_text("NAME")
      ->group("Advanced");
  add_printing(app, arguments);
}

}  // namespace qfuse::cli
