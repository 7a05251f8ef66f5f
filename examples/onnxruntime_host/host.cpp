// Calibrates a model with a custom op in ONNX Runtime, has qfuse quantize it, and runs the result there.
#include <onnxruntime_cxx_api.h>
#include <qfuse/qfuse.h>

#include <cmath>
#include <iostream>
#include <random>

namespace {

std::span<const float> elements_of(const auto& value) {
  return {value.template GetTensorData<float>(), value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

/// x / sqrt(1 + x^2). qfuse knows neither this op nor the type of its result.
struct SquashKernel {
  void Compute(OrtKernelContext* raw) {
    const Ort::KernelContext context(raw);
    const Ort::ConstValue input = context.GetInput(0);
    float* output = context.GetOutput(0, input.GetTensorTypeAndShapeInfo().GetShape()).GetTensorMutableData<float>();
    for (const float x : elements_of(input)) *output++ = x / std::sqrt(1 + x * x);
  }
};

struct Squash : Ort::CustomOpBase<Squash, SquashKernel> {
  void* CreateKernel(const OrtApi&, const OrtKernelInfo*) const { return new SquashKernel; }
  const char* GetName() const { return "Squash"; }
  std::size_t GetInputTypeCount() const { return 1; }
  std::size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(std::size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  ONNXTensorElementDataType GetOutputType(std::size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
};

class Engine {
 public:
  Engine() {
    domain_.Add(&squash_);
    options_.Add(domain_).SetIntraOpNumThreads(1);
  }

  Ort::Session open(const qfuse::Model& model) {
    const std::vector<std::byte> bytes = model.to_bytes();
    return {environment_, bytes.data(), bytes.size(), options_};
  }

 private:
  Ort::Env environment_;
  Squash squash_;
  Ort::CustomOpDomain domain_{"example"};
  Ort::SessionOptions options_;
};

/// Stands in for real data.
Ort::Value next_image(std::mt19937& random) {
  constexpr std::int64_t kShape[] = {1, 3, 16, 16};
  Ort::Value image = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), kShape, std::size(kShape));
  std::generate_n(image.GetTensorMutableData<float>(), elements_of(image).size(),
                  [&] { return std::normal_distribution<float>()(random); });
  return image;
}

Ort::Value run(Ort::Session& session, const Ort::Value& image) {
  const char *input = "image", *output = "scores";
  return std::move(session.Run({}, &input, &image, 1, &output, 1)[0]);
}

qfuse::Statistics calibrate(Engine& engine, const qfuse::Model& model, std::mt19937& random) {
  qfuse::Observer observer(model);
  Ort::Session session = engine.open(observer.model());
  std::vector<const char*> names;
  for (const std::string& name : observer.tensors()) names.push_back(name.c_str());
  for (int sample = 0; sample < 64; ++sample) {
    const char* input = "image";
    const Ort::Value image = next_image(random);
    const std::vector<Ort::Value> values = session.Run({}, &input, &image, 1, names.data(), names.size());
    for (std::size_t i = 0; i < names.size(); ++i) observer.observe(names[i], elements_of(values[i]));
  }
  return observer.statistics();
}

/// qfuse cannot run the model, so measuring is the host's job.
double sqnr_db(Ort::Session reference, Ort::Session candidate, std::mt19937& random) {
  double signal = 0, noise = 0;
  for (int sample = 0; sample < 32; ++sample) {
    const Ort::Value image = next_image(random), expected = run(reference, image), found = run(candidate, image);
    for (std::size_t i = 0; i < elements_of(expected).size(); ++i) {
      signal += std::pow(elements_of(expected)[i], 2);
      noise += std::pow(elements_of(expected)[i] - elements_of(found)[i], 2);
    }
  }
  return 10 * std::log10(signal / noise);
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("usage: onnxruntime-host MODEL OUTPUT");
  Engine engine;
  std::mt19937 random(0);
  const auto model = qfuse::Model::load(words[1]);
  const qfuse::QuantizeResult result = qfuse::quantize(model, calibrate(engine, model, random));
  result.model.save(words[2]);
  std::cout << result.report.quantized_products << " layers quantized, "
            << sqnr_db(engine.open(model), engine.open(result.model), random) << " dB\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
