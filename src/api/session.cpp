#include "qfuse/session.h"

#include <mutex>

#include "data/batches.h"
#include "data/samples.h"
#include "io/model_access.h"
#include "kernels/isa.h"
#include "options/check.h"
#include "prepare/copies.h"
#include "qfuse/qfuse.h"
#include "runtime/executor.h"

namespace qfuse {

std::string_view default_isa() { return kernels::find_isa("auto").name; }

/// An executor serves one run at a time, so a run borrows one, and makes another if all are busy.
struct Session::State {
  State(const Model& source, const RunOptions& run)
      : given(source),
        model(prepare::executable(ModelAccess::ir(source))),
        options{.isa = run.isa, .threads = run.threads, .keeps_all_weights = true},
        first(idle.emplace_back(model, options)),
        times(first.steps().size()) {}

  class Loan {
   public:
    explicit Loan(State& state) : state_(state) {
      if (const std::scoped_lock lock(state.mutex); !state.idle.empty())
        held_.splice(held_.end(), state.idle, state.idle.begin());
      if (held_.empty()) held_.emplace_back(state.model, state.options);
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      const std::scoped_lock lock(state_.mutex);
      std::ranges::transform(executor().steps(), state_.times.begin(), &runtime::Program::Step::elapsed);
      state_.idle.splice(state_.idle.begin(), held_);
    }

    runtime::Executor& executor() { return held_.front(); }

   private:
    State& state_;
    std::list<runtime::Executor> held_;
  };

  const Model given;  // whose fused ops show which inputs are a past
  const ir::Model model;
  const runtime::ExecutorOptions options;
  std::mutex mutex;  // of `idle` and `times`
  std::list<runtime::Executor> idle;
  const runtime::Executor& first;  // for what no run changes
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
  return data::name_outputs(graph, State::Loan(*state_).executor().run(fitted));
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
  for (const runtime::Program::Step& step : state_->first.steps()) {
    const std::chrono::duration<double, std::milli> elapsed = state_->times[times.size()];
    times.push_back({step.node->display_name(), step.node->op(), elapsed.count()});
  }
  return times;
}

std::string Session::isa() const { return std::string(state_->first.resources().kernels.isa().name); }

int Session::threads() const { return state_->first.resources().kernels.threads(); }

}  // namespace qfuse
