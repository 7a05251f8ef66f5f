#include "common_options.h"

namespace qfuse::cli {
namespace {

using Row = const options::Option&;

template <class T>
CLI::Option* add_field(CLI::App& app, Row option, T* member) {
  return add_option(app, option.flag(), *member, option.placeholder, option.help);
}

CLI::Option* add_field(CLI::App& app, Row option, bool* member) {
  return app.add_flag_callback(option.flag(), [member, on = !*member] { *member = on; }, option.help);
}

CLI::Option* add_function(CLI::App& app, Row option, const std::function<void(const std::string&)>& store) {
  return app.add_option_function<std::string>(option.flag(), store, option.help)->option_text(option.placeholder);
}

/// Rules keep the order in which they were typed.
CLI::Option* add_field(CLI::App& app, Row option, const options::Rule& rule) {
  return add_function(app, option, [rule](const std::string& word) { rule.add(word); })->trigger_on_parse();
}

CLI::Option* add_field(CLI::App& app, Row option, const options::InputShapes& shapes) {
  return add_function(app, option, [shapes](const std::string& word) { add_input_shape(word, *shapes.job); })
      ->trigger_on_parse();
}

CLI::Option* add_field(CLI::App& app, Row option, const options::Choice& choice) {
  const std::vector<std::string> names = texts_of(choice.words);
  const auto check = [names](const std::string& word) -> std::string {
    if (std::ranges::count(names, word) > 0) return "";
    return "expected one of " + CLI::detail::join(names, ", ") + ", found \"" + word + '"' + suggestion(word, names);
  };
  const auto store = [choice](const std::string& word) { choice.set(value_of(word, choice.words)); };
  return add_function(app, option, store)->check(CLI::Validator(check, ""))->option_text(CLI::detail::join(names, "|"));
}

}  // namespace

CLI::Option* add_option(CLI::App& app, const options::Option& option) {
  CLI::Option* added = std::visit([&](const auto& field) { return add_field(app, option, field); }, option.field);
  return *option.group == '\0' ? added : added->group(option.group);
}

void add_job_option(CLI::App& app, Arguments& arguments, const std::string& name) {
  const options::Option option = find(options::table_of(arguments.quantize.options), name);
  add_option(app, {name, option.field, option.placeholder, option.help});
}

void add_model(CLI::App& app, const std::string& name, std::filesystem::path& path, const std::string& description) {
  app.add_option(name, path, description)->required()->option_text(" ");
}

void add_printing(CLI::App& app, Arguments& arguments) {
  app.add_flag("--json", arguments.json, "Print the result as JSON");
  if (arguments.command == Command::bench || arguments.command == Command::inspect) return;
  app.add_flag("--quiet", arguments.quiet, "Show no progress, and no summary of what was written");
}

void add_model_output(CLI::App& app, Arguments& arguments) {
  add_option(app, "-o,--output", arguments.output, "PATH", "Where to write the quantized model")->required();
  app.add_flag("--external-data", arguments.save.external_data, "Put the weights in a second file")->group("Advanced");
}

void add_common(CLI::App& app, Arguments& arguments) {
  add_data(app, arguments);
  for (const options::Option& option : options::table_of(arguments.run)) add_option(app, option);
  add_printing(app, arguments);
}

}  // namespace qfuse::cli
