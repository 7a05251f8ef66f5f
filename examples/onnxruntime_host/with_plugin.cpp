// Runs a model of one float input in ONNX Runtime, on qfuse's kernels. It needs no header or library of qfuse.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>

namespace {

Ort::Session open_with_plugin(Ort::Env& environment, const char* model) {
  environment.RegisterExecutionProviderLibrary("qfuse", QFUSE_PLUGIN);
  std::vector<Ort::ConstEpDevice> devices = environment.GetEpDevices();
  std::erase_if(devices, [](auto device) { return std::string_view(device.EpName()) != "QfuseExecutionProvider"; });
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(environment, devices, Ort::KeyValuePairs());
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");  // only to show that the plugin runs it all
  return {environment, model, options};
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw std::invalid_argument("usage: with-plugin MODEL");
  Ort::Env environment;
  Ort::Session session = open_with_plugin(environment, words[1]);

  std::vector<std::int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::ranges::replace(shape, -1, 1);
  Ort::Value ones = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::fill_n(ones.GetTensorMutableData<float>(), ones.GetTensorTypeAndShapeInfo().GetElementCount(), 1);

  const std::string input = session.GetInputNames()[0], output = session.GetOutputNames()[0];
  const char *inputs[] = {input.c_str()}, *outputs[] = {output.c_str()};
  const Ort::Value result = std::move(session.Run({}, inputs, &ones, 1, outputs, 1)[0]);
  for (std::size_t i = 0; i < result.GetTensorTypeAndShapeInfo().GetElementCount(); ++i)
    std::cout << result.GetTensorData<float>()[i] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
