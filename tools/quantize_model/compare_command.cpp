#include "compare_command.h"

#include "common_options.h"
#include "compare_results.h"
#include "job_steps.h"

namespace qfuse::cli {

void add_compare(CLI::App& app, Arguments& arguments) {
  app.description("Measures how far a quantized model's outputs are from the float model's.");
  add_model(app, "FLOAT", arguments.model, "The reference");
  add_model(app, "QUANTIZED", arguments.compare.candidate, "The model to judge");
  add_common(app, arguments);
  app.add_option("--labels", arguments.compare.labels, "One class index per line; adds both accuracies")
      ->option_text("FILE");
}

ExitStatus compare_command(const Arguments& arguments) {
  const Model reference = Model::load(arguments.model), candidate = Model::load(arguments.compare.candidate);
  CompareOptions options{.run = arguments.run, .progress = progress_for(arguments)};
  if (!arguments.compare.labels.empty()) options.labels = read_labels(arguments.compare.labels);
  print(CompareOutcome{arguments.model.string(), arguments.compare.candidate.string(),
                       compare(reference, candidate, *open_data(arguments.data), options)},
        arguments);
  return ExitStatus::done;
}

}  // namespace qfuse::cli
