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
  add_labels(app, arguments);
}

ExitStatus compare_command(const Arguments& arguments) {
  const Model reference = Model::load(arguments.model), candidate = Model::load(arguments.compare.candidate);
  CompareOptions options{.run = arguments.run, .progress = progress_for(arguments)};
  options.labels = labels_for(arguments, reference);
  print(CompareOutcome{arguments.model.string(), arguments.compare.candidate.string(),
                       compare(reference, candidate, *open_samples(arguments, reference), options)},
        arguments);
  return ExitStatus::done;
}

}  // namespace qfuse::cli
