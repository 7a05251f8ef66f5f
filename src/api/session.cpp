#include "qfuse/session.h"

#include <mutex>

#include "data/batches.h"
#include "data/samples.h"
#include "io/model_access.h"
#include "kernels/isa.h"
#include "options/check.h"
#include "prepare/copies.h"
#include "qfuse/qfuse.h"
#include "runtime/executor_pool.h"

namespace qfuse {

std::string_view default_isa() { return kernels::find_isa("auto").name; }

struct Session::State {
  State(const Model& source, const RunOptions& run)
      : given(source),
        executors(prepare::executable(ModelAccess::ir(source)), run.isa, run.threads),
        times(executors.first().steps().size()) {}

  const Model given;  // whose fused ops show which inputs are a past
  runtime::ExecutorPool executors;
  std::mutex mutex;  // of `times`
  std::vector<std::chrono::steady_clock::duration> times;
};

Session::Session(const Model& model, const RunOptions& options) {
  options::check(options);
  state_ = on_model(model, [&] { return std::make_unique<State>(model, options); });
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Sample Session::run(const Sample& inputs) {
  const ir::Graph& graph = ModelAccess::ir(state_->given).graph();
  const std::vector<Tensor> fitted = data::fit_sample(graph, inputs);
  runtime::ExecutorPool::Loan executor(state_->executors);
  executor->time_steps();
  Sample outputs = data::name_outputs(graph, executor->run(fitted));
  const std::scoped_lock lock(state_->mutex);
  std::ranges::transform(executor->steps(), state_->times.begin(), &runtime::Program::Step::elapsed);
  return outputs;
}

std::size_t Session::run(DataSource& inputs, DataSink& outputs, const Progress& progress) {
  std::size_t count = 0;
  data::for_each_sample(inputs, "Running", progress, [&](const Sample& sample) {
    for (const Sample& each : data::split_batch(run(sample), inputs.batch())) {
      outputs.append(each);
      ++count;
    }
  });
  outputs.commit();
  return count;
}

std::vector<NodeTime> Session::node_times() const {
  std::vector<NodeTime> times;
  const std::scoped_lock lock(state_->mutex);
  for (const runtime::Program::Step& step : state_->executors.first().steps()) {
    const std::chrono::duration<double, std::milli> elapsed = state_->times[times.size()];
    times.push_back({step.node->display_name(), step.node->op(), elapsed.count()});
  }
  return times;
}

std::string Session::isa() const { return std::string(state_->executors.first().resources().kernels.isa().name); }

int Session::threads() const { return state_->executors.first().resources().kernels.threads(); }

}  // namespace qfuse
