#include "calibrate/watcher.h"

#include "core/convert.h"
#include "runtime/lowering.h"

namespace qfuse::calibrate {
namespace {

const ir::Value* append(ir::Model& model, ir::NodeSpec spec) {
  const ir::Value& input = *spec.inputs[0];
  spec.outputs = {model.add_value(input.name() + "_watched", {input.type.element})};
  return model.insert_after_definition(input, std::move(spec)).output();
}

/// The executor shows an observer whichever layout it has. Behind an Unsqueeze, it has only the one asked for.
const ir::Value* with_fixed_layout(ir::Model& model, const ir::Value* value, std::size_t trailing_axes) {
  if (trailing_axes > 0) {
    const Shape order = runtime::to_channels_last(trailing_axes + 2);
    value = append(model, {.op = "Transpose", .inputs = {value}, .attributes = {{"perm", order}}});
  }
  return append(model,
                {.op = "Unsqueeze", .inputs = {value, model.add_constant("watched_axis", vector_tensor(Shape{0}))}});
}

}  // namespace

Watcher::Watcher(const ir::Model& model, std::vector<Watch> watches, const Engine& engine)
    : watches_(std::move(watches)) {
  ir::Model watched = model.clone();
  runtime::ExecutorOptions options{
      .isa = engine.isa, .threads = engine.threads, .transforms_floats = engine.transforms_floats};
  for (const Watch& watch : watches_) {
    const ir::Value* value = watched.find_value(watch.name);
    ensure(value != nullptr, "a watched value is in the model");
    options.observed.push_back(watch.trailing_axes ? with_fixed_layout(watched, value, *watch.trailing_axes)->name()
                                                   : watch.name);
  }
  executor_ = std::make_unique<runtime::Executor>(watched, options, [this](std::size_t index, const Tensor& values) {
    const Watch& watch = watches_[index];
    const Shape& shape = values.shape();
    watch.see(executor_->resources().kernels,
              watch.trailing_axes ? values.reshaped({shape.begin() + 1, shape.end()}) : values);
  });
}

}  // namespace qfuse::calibrate
