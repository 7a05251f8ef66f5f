#include "qfuse/session.h"

#include "api/batches.h"
#include "api/model_access.h"
#include "api/options.h"
#include "api/samples.h"
#include "api/steps.h"
#include "kernels/isa.h"
#include "qfuse/qfuse.h"
#include "runtime/executor.h"

namespace qfuse {

std::string_view default_isa() { return kernels::find_isa("auto").name; }

struct Session::State {
  State(const Model& model, const RunOptions& options)
      : executor(executable(ModelAccess::ir(model)), {options.isa, options.threads}) {}

  runtime::Executor executor;
};

Session::Session(const Model& model, const RunOptions& options) {
  check(options);
  try {
    state_ = std::make_unique<State>(model, options);
  } catch (...) {
    rethrow_in(ModelAccess::name(model));
  }
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Sample Session::run(const Sample& inputs) {
  const ir::Graph& graph = state_->executor.graph();
  return name_outputs(graph, state_->executor.run(fit_sample(graph, inputs)));
}

std::size_t Session::run(DataSource& inputs, DataSink& outputs, const Progress& progress) {
  std::size_t count = 0;
  for_each_sample(inputs, "Running", progress, [&](const Sample& sample) {
    for (const Sample& each : split_batch(run(sample), inputs.batch())) {
      outputs.append(each);
      ++count;
    }
  });
  outputs.commit();
  return count;
}

std::vector<NodeTime> Session::node_times() const {
  std::vector<NodeTime> times;
  for (const runtime::Program::Step& step : state_->executor.steps()) {
    times.push_back(
        {step.node->display_name(), step.node->op(), std::chrono::duration<double, std::milli>(step.elapsed).count()});
  }
  return times;
}

std::string Session::isa() const { return std::string(state_->executor.resources().kernels.isa().name); }

int Session::threads() const { return state_->executor.resources().kernels.threads(); }

}  // namespace qfuse
