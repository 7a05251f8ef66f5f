// Configurations and plans, each of which goes on to quantize a small model.
#include "fuzz/support.h"
#include "qfuse/quantize.h"

namespace qfuse::fuzzing {

void fuzz(Bytes bytes) {
  const std::filesystem::path path = as_file(bytes, "document.json");
  attempt([&] {
    QuantizeOptions options{.run = {.threads = 1}};
    read_config(path, options);
    quantize(tiny_model(), options);
  });
  constexpr Format kFormats[] = {Format::qdq, Format::qoperator, Format::fake_quant};
  const Model quantized = apply_plan(tiny_model(), Plan::load(path), kFormats[bytes.size() % 3]).model;
  quantized.to_bytes();
  Session(quantized, {.threads = 1}).run({{"x", Tensor(ElementType::float32, {1, 2, 4, 4})}});
}

}  // namespace qfuse::fuzzing
