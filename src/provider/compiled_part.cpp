#include "provider/compiled_part.h"

#include <thread>

#include "core/sequence.h"
#include "kernels/team.h"
#include "provider/graph_reader.h"
#include "runtime/partition.h"

namespace qfuse::provider {
namespace {

ir::Model executable_part(Ort::ConstGraph part) {
  ir::Model model = read_graph(part, Constants::copied);
  runtime::restate_for_executor(model);
  return model;
}

std::vector<std::size_t> indices_among(const ir::Values& values, const std::vector<Ort::ConstValueInfo>& ports) {
  std::unordered_map<std::string, std::size_t> by_name;
  for (std::size_t index = 0; index < ports.size(); ++index) by_name[ports[index].GetName()] = index;
  std::vector<std::size_t> indices;
  for (const ir::Value* value : values) {
    ensure(by_name.contains(value->name()), "the fused node has each of the part's inputs and outputs");
    indices.push_back(by_name[value->name()]);
  }
  return indices;
}

}  // namespace

CompiledPart::CompiledPart(Ort::ConstGraph part, Ort::ConstNode fused, const std::string& isa)
    : CompiledPart(executable_part(part), fused, isa) {}

CompiledPart::CompiledPart(const ir::Model& model, Ort::ConstNode fused, const std::string& isa)
    : OrtNodeComputeInfo{},
      executors_(model, isa, /*threads=*/1),
      inputs_(indices_among(model.graph().inputs(), fused.GetInputs())),
      outputs_(indices_among(model.graph().outputs(), fused.GetOutputs())) {
  ort_version_supported = kApiVersion;
  CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = self;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return status_of([&] { static_cast<CompiledPart*>(self)->run(Ort::KernelContext(context)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void CompiledPart::run(Ort::KernelContext context) {
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (const std::size_t index : inputs_) inputs.push_back(borrowed_tensor(context.GetInput(index)));
  runtime::ExecutorPool::Loan executor(executors_);
  std::vector<Tensor> outputs(outputs_.size());
  const auto place = [&](std::size_t index, ElementType type, const Shape& shape) {
    if (is_nothing(outputs[index]))
      outputs[index] =
          borrowed_tensor(type, shape, context.GetOutput(outputs_[index], shape).GetTensorMutableRawData());
    return outputs[index];
  };
  std::int64_t size = 0;
  for (const Tensor& input : inputs) size += static_cast<std::int64_t>(input.size());
  run_on_host_threads(context, *executor, size, [&] { executor->run_into(inputs, place); });
}

void CompiledPart::run_on_host_threads(Ort::KernelContext context, runtime::Executor& executor, std::int64_t input_size,
                                       FunctionRef<void()> job) {
  // A run that is shorter than this is over before a thread has woken.
  constexpr std::chrono::microseconds kBrief{60};
  static const int cores = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  const auto timed_job = [&] {
    const auto start = std::chrono::steady_clock::now();
    job();
    const bool was_brief = std::chrono::steady_clock::now() - start < kBrief;
    brief_size_ = was_brief ? std::max(brief_size_.load(), input_size) : std::min(brief_size_.load(), input_size - 1);
  };
  if (input_size <= brief_size_) {
    executor.set_threads(1);
    return timed_job();
  }
  const auto pool = [&](int tasks, const std::function<void(int)>& task) {
    context.ParallelFor(
        [](void* each, std::size_t index) { (*static_cast<std::function<void(int)>*>(each))(static_cast<int>(index)); },
        tasks, /*num_batch=*/0, const_cast<std::function<void(int)>*>(&task));
  };
  const int known = threads_;
  executor.set_threads(known == 0 ? cores : known);
  if (const int met = kernels::with_lent_team(cores, pool, timed_job); met > known) threads_ = met;
}

}  // namespace qfuse::provider
