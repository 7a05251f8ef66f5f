#include "quantize_command.h"

#include "common_options.h"
#include "job_steps.h"
#include "quantize_results.h"

namespace qfuse::cli {

void add_quantize(CLI::App& app, Arguments& arguments) {
  QuantizeOptions& options = arguments.quantize.options;
  app.description(
      "Quantizes a float ONNX model to 8 bits, and reports what that cost. Of several choices, the first is the "
      "default.");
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

ExitStatus quantize_command(const Arguments& arguments) {
  const Model model = Model::load(arguments.model);
  const auto data = open_samples(arguments, model);
  check_output(arguments);
  QuantizeOptions options = arguments.quantize.options;
  options.run = arguments.run;
  options.progress = progress_for(arguments);
  const QuantizeResult result = quantize(model, *data, options);
  result.model.save(arguments.output, arguments.save);
  print(QuantizeOutcome{arguments.output.string(), result.report}, arguments);
  for (const std::string& warning : result.report.warnings) std::cerr << "warning: " << warning << '\n';
  return ExitStatus::done;
}

}  // namespace qfuse::cli
