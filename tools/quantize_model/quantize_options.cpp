// The main job's options.

#include "common_options.h"

namespace qfuse::cli {
namespace {

/// A plan has decided everything but where the result goes, and in what form.
void check_plan_is_alone(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    const auto allowed = {"MODEL",  "--plan",  "--output",    "--format", "--external-data",
                          "--json", "--quiet", "--save-plan", "--verbose"};
    if (option->count() > 0 && std::ranges::count(allowed, name) == 0)
      throw InputError(name + " cannot be used with --plan, which has decided that");
  }
}

}  // namespace

void add_quantize(CLI::App& app, Arguments& arguments) {
  QuantizeArguments& own = arguments.quantize;
  app.description(
      "Quantizes a float ONNX model, and reports what that cost. Of several choices, the first is the default.");
  add_model(app, "MODEL", arguments.model, "The float model: a file, a folder, or hf://OWNER/NAME");
  add_model_output(app, arguments);
  add_option(app, "--suffix", arguments.suffix, "TEXT", "For a folder: added to each graph's name")->group("Advanced");
  add_common(app, arguments);
  app.add_flag("--verbose", own.verbose, "Also list every output, and the nodes that stay float");
  add_option(app, "--stats", own.statistics, "FILE...", "What calibrate saved, in place of --data")
      ->excludes("--data")
      ->group("Advanced");
  for (const options::Option& option : options::table_of(own.options)) {
    if (option.name == "max-drop") add_labels(app, arguments)->group(options::kForGuard);  // help shows them together
    add_option(app, option);
  }
  add_option(app, "--html", own.html, "FILE", "Also write a page on the error of each layer")->needs("--data");
  for (CLI::Option* option :
       {add_option(app, "--config", own.config, "FILE", "Rules for nodes and tensors, as JSON"),
        add_option(app, "--save-plan", own.plan_output, "FILE", "Also write all that was decided, as JSON"),
        add_option(app, "--plan", own.plan, "FILE", "Follow such a file, without data")})
    option->group(options::kForNodes);
  app.callback([&] {
    if (app.count("--plan") > 0) check_plan_is_alone(app);
    if (app.count("--percentile") > 0 && own.options.method != Method::percentile)
      throw InputError("--percentile needs --method percentile");
  });
}

}  // namespace qfuse::cli
