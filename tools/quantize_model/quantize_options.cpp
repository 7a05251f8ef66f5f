// The main job's options.

#include "common_options.h"
#include "statistics_command.h"

namespace qfuse::cli {
namespace {

constexpr char kControl[] = "Advanced, for single nodes", kNumbers[] = "Advanced, for the numbers",
               kGuard[] = "Advanced, for the guard";

void add_main_choices(CLI::App& app, QuantizeOptions& options) {
  add_target(app, options.target, "");
  add_choice<Mode>(app, "--mode", options.mode,
                   {{"static", Mode::calibrated}, {"dynamic", Mode::dynamic}, {"weights", Mode::weights}},
                   "Without data, dynamic");
  add_choice<Effort>(app, "--effort", options.effort,
                     {{"normal", Effort::normal}, {"fast", Effort::fast}, {"best", Effort::best}}, "");
  add_choice<ElementType>(app, "--weights", options.weights,
                          {{"int8", ElementType::int8}, {"uint8", ElementType::uint8}, {"int4", ElementType::int4}},
                          "");
  app.add_option("--min-sqnr", options.min_sqnr, "Relax layers to keep this, or else exit with 3")->option_text("DB");
}

void add_numbers(CLI::App& app, QuantizeOptions& options) {
  for (CLI::Option* option :
       {add_choice<Method>(app, "--method", options.method,
                           {{"auto", Method::automatic},
                            {"minmax", Method::minmax},
                            {"mse", Method::mse},
                            {"entropy", Method::entropy},
                            {"percentile", Method::percentile}},
                           "How activation ranges are chosen"),
        app.add_option("--percentile", options.percentile, "For --method percentile. Default: 99.999")
            ->option_text("P"),
        add_choice<std::optional<ElementType>>(app, "--activations", options.activations,
                                               {{"uint8", ElementType::uint8},
                                                {"int8", ElementType::int8},
                                                {"uint16", ElementType::uint16},
                                                {"int16", ElementType::int16}},
                                               "For tensorrt, int8"),
        app.add_flag("--symmetric", options.symmetric, "Centre activation ranges on zero"),
        app.add_flag("--reduce-range", options.reduce_range, "Keep activations within 0..127"),
        app.add_flag("--per-tensor-weights", options.per_tensor_weights, "One scale for a whole weight"),
        app.add_flag("--seven-bit-weights", options.seven_bit_weights, "Keep weights within -63..63"),
        app.add_flag_callback(
            "--no-pair-rule", [&] { options.pair_rule = false; }, "Only for CPUs with VNNI, and for Arm"),
        app.add_option("--block-size", options.block_size, "For --mode weights: inputs per scale. Default for int4: 32")
            ->option_text("N"),
        app.add_option("--opset", options.max_opset, "The newest opset that the result may use")->option_text("N"),
        app.add_flag("--integer-io", options.integer_io, "Make the graph's inputs and outputs integers")}) {
    option->group(kNumbers);
  }
}

void add_guard(CLI::App& app, Arguments& arguments) {
  QuantizeOptions& options = arguments.quantize.options;
  add_labels(app, arguments);
  for (CLI::Option* option :
       {app.get_option("--labels"),
        app.add_option("--max-drop", options.max_drop, "With labels: the top-1 accuracy that may be lost")
            ->option_text("POINTS"),
        app.add_option("--min-integer", options.min_integer, "Of the products, what stays on integers. Default: 0.5")
            ->option_text("SHARE"),
        app.add_option("--max-growth", options.max_growth, "What int4 weights may grow by, as layers get 8 bits")
            ->option_text("SHARE")}) {
    option->group(kGuard);
  }
}

/// Rules keep the order in which they were typed.
void add_selectors(CLI::App& app, const std::string& verb, const std::string& description,
                   const std::function<void(NodeSelector)>& add) {
  using By = NodeSelector::By;
  const auto add_one = [&](const std::string& suffix, const char* placeholder, const std::string& help, bool is_op) {
    const auto store = [add, is_op](const std::string& word) {
      const bool is_pattern = word.find_first_of("*?") != std::string::npos;
      add({is_op ? By::op : (is_pattern ? By::pattern : By::name), word});
    };
    app.add_option_function<std::string>("--" + verb + suffix, store, help)
        ->trigger_on_parse()
        ->option_text(placeholder)
        ->group(kControl);
  };
  add_one("", "NAME", description, false);
  add_one("-op", "OP", "The same, by op type", true);
}

void add_control(CLI::App& app, QuantizeArguments& arguments) {
  QuantizeOptions& options = arguments.options;
  add_selectors(app, "exclude", "Leave a node in float. These options may be repeated, and * and ? are wildcards",
                [&](NodeSelector nodes) { options.nodes.push_back({std::move(nodes), Treatment::excluded}); });
  add_selectors(app, "relax", "Give a node float activations and quantized weights",
                [&](NodeSelector nodes) { options.nodes.push_back({std::move(nodes), Treatment::relaxed}); });
  add_selectors(app, "include", "Quantize only such nodes",
                [&](NodeSelector nodes) { options.include.push_back(std::move(nodes)); });
  app.add_option("--config", arguments.config, "Rules for nodes and tensors, as JSON")
      ->option_text("FILE")
      ->group(kControl);
  app.add_option("--save-plan", arguments.plan_output, "Also write all that was decided, as JSON")
      ->option_text("FILE")
      ->group(kControl);
  app.add_option("--plan", arguments.plan, "Follow such a file, without data")->option_text("FILE")->group(kControl);
}

/// A plan has decided everything but where the result goes, and in what form.
void check_plan_is_alone(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    const auto allowed = {"MODEL",           "--plan", "--output", "--format",
                          "--external-data", "--json", "--quiet",  "--save-plan"};
    if (option->count() > 0 && std::ranges::count(allowed, name) == 0)
      throw InputError(name + " cannot be used with --plan, which has decided that");
  }
}

}  // namespace

void add_quantize(CLI::App& app, Arguments& arguments) {
  QuantizeOptions& options = arguments.quantize.options;
  app.description(
      "Quantizes a float ONNX model, and reports what that cost. Of several choices, the first is the default.");
  add_model(app, "MODEL", arguments.model, "The float model");
  add_model_output(app, arguments);
  add_common(app, arguments);
  add_stats(app, arguments.quantize);
  add_format(app, options.format);
  add_main_choices(app, options);
  app.add_option("--html", arguments.quantize.html, "Also write a page on the error of each layer")
      ->option_text("FILE")
      ->needs("--data");
  add_control(app, arguments.quantize);
  add_guard(app, arguments);
  add_numbers(app, options);
  add_input_shapes(app, options)->group(kNumbers);
  app.callback([&] {
    if (app.count("--plan") > 0) check_plan_is_alone(app);
    if (app.count("--percentile") > 0 && options.method != Method::percentile)
      throw InputError("--percentile needs --method percentile");
  });
}

}  // namespace qfuse::cli
