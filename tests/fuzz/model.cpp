// A model's bytes, through loading and tidying into the executor, and into the commands that read or rewrite it.
#include <random>

#include "core/convert.h"
#include "core/shape.h"
#include "fuzz/support.h"
#include "io/model_access.h"
#include "qfuse/qfuse.h"

namespace qfuse::fuzzing {
namespace {

/// Small values of both signs, most of which also serve as indices and axes.
Tensor input_for(const ir::ValueType& type, std::size_t first_value) {
  constexpr float kValues[] = {1, 0, 2, 1.5F, 0.25F, 1, -1};
  Shape shape;
  for (const ir::Dim& dim : type.shape.value_or(std::vector<ir::Dim>{})) shape.push_back(dim.size.value_or(2));
  Tensor values(ElementType::float32, shape);
  for (float& value : values.values<float>()) value = kValues[first_value++ % std::size(kValues)];
  return converted(values, type.element);
}

Sample sample_for(const Model& model, std::size_t index) {
  Sample sample;
  for (const ir::Value* input : ModelAccess::ir(model).graph().inputs())
    sample.emplace(input->name(), input_for(input->type, index));
  return sample;
}

class Samples : public DataSource {
 public:
  Samples(Model model, std::size_t count) : model_(std::move(model)), left_(count) {}

  std::optional<Sample> next() override {
    return left_ > 0 ? std::optional(sample_for(model_, --left_)) : std::nullopt;
  }

 private:
  Model model_;
  std::size_t left_;
};

/// Draws from the input's hash, so that a finding replays, and each mutation tries other commands and options.
class Choices {
 public:
  explicit Choices(Bytes bytes)
      : random_(std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()})) {}

  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }

  template <class T>
  T any(std::initializer_list<T> items) {
    return items.begin()[below(items.size())];
  }

  Target target() { return one_in(3) ? Target::onnxruntime : kTargets[below(std::size(kTargets))]; }

  Format format(Target target) {
    if (target == Target::onnxruntime && one_in(3)) return Format::qoperator;
    return one_in(4) ? Format::fake_quant : Format::qdq;
  }

 private:
  std::mt19937_64 random_;
};

RunOptions one_thread() { return {.threads = 1}; }

void run(const Model& model) { Session(model, one_thread()).run(sample_for(model, 0)); }

/// Each option is rare, since some pairs of them are refused before the model is looked at.
QuantizeOptions options_for(Mode mode, Choices& choose) {
  QuantizeOptions options{.mode = mode, .run = one_thread()};
  if (mode != Mode::dynamic) options.target = choose.target();
  options.format = choose.format(options.target);
  options.per_tensor_weights = choose.one_in(8);
  if (choose.one_in(5)) options.weights = choose.any({ElementType::uint8, ElementType::int4});
  if (choose.one_in(8)) options.max_opset = choose.any({10, 11, 12, 13, 17});
  if (mode == Mode::weights && choose.one_in(2)) options.block_size = 16;
  if (mode != Mode::calibrated) return options;
  options.method = choose.any({Method::automatic, Method::minmax, Method::minmax, Method::percentile});
  options.symmetric = choose.one_in(8);
  options.integer_io = choose.one_in(8);
  if (choose.one_in(8)) options.activations = choose.any({ElementType::int8, ElementType::uint16});
  return options;
}

Model from_statistics(const Model& model, const QuantizeOptions& options) {
  Samples data(model, 1);
  const Statistics statistics = collect_statistics(model, data, {.run = options.run, .target = options.target});
  return quantize(model, statistics, options).model;
}

/// Equalizes and fits. Half of the jobs get a bar that no rounding holds, which sets the guard to work.
Model fitted(const Model& model, Choices& choose) {
  const Mode mode = choose.any({Mode::calibrated, Mode::calibrated, Mode::calibrated, Mode::dynamic, Mode::weights});
  QuantizeOptions options = options_for(mode, choose);
  if (choose.one_in(2)) {
    options.min_sqnr = 100;
    options.min_integer = 0;
  }
  Samples data(model, choose.any({2, 9}));
  const QuantizeResult result = quantize(model, data, options);
  return choose.one_in(4) ? apply_plan(model, result.plan, options.format).model : result.model;
}

void examine(const Model& model, Choices& choose) {
  attempt([&] { inspect(model); });
  attempt([&] { audit(model, choose.target()); });
}

/// Most inputs get none of these, since each costs several runs.
std::optional<Model> rewritten(const Model& model, Choices& choose) {
  switch (choose.below(16)) {
    case 0: return convert(model, choose.format(Target::onnxruntime));
    case 1: {
      const Target target = choose.target();
      return convert(model, choose.format(target), target);
    }
    case 2: return quantize(model, options_for(choose.any({Mode::dynamic, Mode::weights}), choose)).model;
    case 3: return from_statistics(model, options_for(Mode::calibrated, choose));
    case 4:
    case 5: return fitted(model, choose);
    default: return std::nullopt;
  }
}

}  // namespace

void fuzz(Bytes bytes) {
  const Model model = Model::from_bytes(bytes);
  Choices choose(bytes);
  attempt([&] { run(model); });
  if (choose.one_in(6)) examine(model, choose);
  const std::optional<Model> result = rewritten(model, choose);
  if (!result) return;
  result->to_bytes();
  examine(*result, choose);
  if (!choose.one_in(4)) return run(*result);
  Samples data(model, 1);
  compare(model, *result, data, {.run = one_thread()});
}

}  // namespace qfuse::fuzzing
