#include "qfuse/quantize.h"

#include "options/check.h"
#include "pipeline/meter.h"
#include "pipeline/pipeline.h"
#include "pipeline/sized/checkpoints.h"

namespace qfuse {
namespace {

pipeline::Settings settings_for(const QuantizeOptions& options, bool has_data) {
  pipeline::Settings settings(options, has_data);
  options::check(settings, has_data);
  settings.progress = pipeline::metered(options);
  return settings;
}

}  // namespace

QuantizeResult quantize(const Model& model, DataSource& data, const QuantizeOptions& options) {
  const pipeline::Settings settings = settings_for(options, true);
  QuantizeResult result = quantize_with_data(model, settings, data);
  pipeline::remove_checkpoints(settings.work_folder);
  return result;
}

QuantizeResult quantize(const Model& model, const QuantizeOptions& options) {
  return quantize_without_data(model, settings_for(options, false));
}

QuantizeResult quantize(const Model& model, const Statistics& statistics, const QuantizeOptions& options) {
  const pipeline::Settings settings(options, true);
  if (settings.max_size) fail_input("max-size: it takes data or none, and no statistics");
  if (settings.mode != Mode::calibrated) fail_input("mode: statistics serve static mode only");
  if (const char* name = options::option_that_needs_data(settings))
    fail_input("{}: it needs data, and statistics hold no samples", name);
  return quantize_from_statistics(model, settings_for(options, true), StatisticsAccess::contents(statistics));
}

QuantizeResult apply_plan(const Model& model, const Plan& plan, Format format) {
  pipeline::Settings settings = PlanAccess::contents(plan).settings;
  settings.format = format;
  options::check(settings, true);
  return quantize_from_plan(model, std::move(settings), PlanAccess::contents(plan));
}

}  // namespace qfuse
