// A model's bytes, through loading and tidying into the executor, and into one of the commands that rewrite it.
#include "api/model_access.h"
#include "core/convert.h"
#include "core/shape.h"
#include "fuzz/support.h"
#include "qfuse/qfuse.h"

namespace qfuse::fuzzing {
namespace {

/// Small values of both signs, most of which also serve as indices and axes.
Tensor input_for(const ir::ValueType& type) {
  constexpr float kValues[] = {1, 0, 2, 1.5F, 0.25F, 1, -1};
  Shape shape;
  for (const ir::Dim& dim : type.shape.value_or(std::vector<ir::Dim>{})) shape.push_back(dim.size.value_or(2));
  Tensor values(ElementType::float32, shape);
  std::size_t next = 0;
  for (float& value : values.values<float>()) value = kValues[next++ % std::size(kValues)];
  return converted(values, type.element);
}

class OneSample : public DataSource {
 public:
  explicit OneSample(const Model& model) : sample_(std::in_place) {
    for (const ir::Value* input : ModelAccess::ir(model).graph().inputs())
      sample_->emplace(input->name(), input_for(input->type));
  }

  std::optional<Sample> next() override { return std::exchange(sample_, {}); }

 private:
  std::optional<Sample> sample_;
};

void run(const Model& model) { Session(model, {.threads = 1}).run(OneSample(model).next().value_or(Sample{})); }

Model calibrated(const Model& model, const QuantizeOptions& options) {
  OneSample data(model);
  return quantize(model, collect_statistics(model, data, {.run = options.run}), options).model;
}

/// Most inputs get none of these, since each costs several runs.
void rewrite(const Model& model, std::size_t choice) {
  constexpr std::size_t kChoices = 12;
  constexpr Format kFormats[] = {Format::qdq, Format::qoperator, Format::fake_quant};
  QuantizeOptions options{.format = kFormats[choice / kChoices % 3], .run = {.threads = 1}};
  switch (choice % kChoices) {
    case 0: inspect(model); break;
    case 1: convert(model, options.format).to_bytes(); break;
    case 2: quantize(model, options).model.to_bytes(); break;
    case 3:
      options.method = Method::minmax;
      run(calibrated(model, options));
      break;
    default: break;
  }
}

}  // namespace

void fuzz(Bytes bytes) {
  const Model model = Model::from_bytes(bytes);
  attempt([&] { run(model); });
  rewrite(model, std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace qfuse::fuzzing
