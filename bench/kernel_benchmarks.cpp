// Times the kernels on one thread, on the layer shapes of real CNNs, for every SIMD instruction set of this CPU.
#include <benchmark/benchmark.h>

#include <random>

#include "kernels/conv.h"
#include "kernels/pool.h"
#include "qfuse/tensor.h"

namespace qfuse::kernels {
namespace {

struct Layer {
  const char* name;
  std::int64_t size;  // of the square input, or the rows of a matrix if there is no kernel
  std::int64_t inputs, outputs, kernel, stride, groups = 1;

  Window window() const {
    if (kernel == 0) return {.batch = size};
    const WindowAxis axis{size, (size - 1) / stride + 1, kernel, stride, 1, kernel / 2, kernel / 2};
    return {1, {axis, axis}};
  }
  FilterShape filter() const {
    return {groups, outputs / groups, inputs / groups, window().taps(), std::max<std::int64_t>(kernel, 1)};
  }
  WeightStrides strides() const { return {filter().depth(), filter().taps, 1}; }
  std::int64_t input_size() const { return size * (kernel == 0 ? 1 : size) * inputs; }
  std::int64_t output_size() const { return window().output_pixels() * outputs; }
};

constexpr Layer kLayers[] = {
    {"first_7x7_s2_224_3to64", 224, 3, 64, 7, 2},
    {"3x3_56_64to64", 56, 64, 64, 3, 1},
    {"3x3_s2_28_128to256", 28, 128, 256, 3, 2},
    {"3x3_7_512to512", 7, 512, 512, 3, 1},
    {"1x1_56_64to256", 56, 64, 256, 1, 1},
    {"1x1_14_1024to256", 14, 1024, 256, 1, 1},
    {"1x1_112_16to96", 112, 16, 96, 1, 1},
    {"depthwise_3x3_56_144", 56, 144, 144, 3, 1, 144},
    {"depthwise_5x5_14_672", 14, 672, 672, 5, 1, 672},
    {"gemm_1x2048x1000", 1, 2048, 1000, 0, 1},
    {"gemm_197x768x768", 197, 768, 768, 0, 1},
};

/// Values from -limit to limit.
template <class T>
Tensor random_tensor(std::int64_t size, int limit) {
  std::mt19937 engine(size);
  Tensor tensor(element_type_of<T>(), {size});
  for (T& value : tensor.values<T>()) value = static_cast<T>(std::uniform_int_distribution(-limit, limit)(engine));
  return tensor;
}

template <class Kernel>
void time(benchmark::State& state, const char* unit, std::int64_t count, Kernel kernel) {
  while (state.KeepRunning()) kernel();
  state.counters[unit] = {static_cast<double>(count), benchmark::Counter::kIsIterationInvariantRate};
}

/// Weights within 64 obey the pair rule. Weights within 127 do not, as other tools write them.
void integer_product(benchmark::State& state, const Isa& isa, const Layer& layer, int weight_limit) {
  Context context(isa);
  const Tensor input = random_tensor<std::uint8_t>(layer.input_size(), 127);
  const Tensor weights = random_tensor<std::int8_t>(layer.outputs * layer.filter().depth(), weight_limit);
  Tensor output(ElementType::uint8, {layer.output_size()});
  const IntegerFilter filter =
      pack_filter(isa, layer.filter(), {weights.bytes(), true, layer.strides(), std::array{0}});
  const std::array multiplier{1e-3F};
  const Window window = layer.window();
  time(state, "MAC", layer.output_size() * layer.filter().depth(), [&] {
    convolve(context, window, {input.bytes(), {}}, filter, {.multipliers = multiplier, .rounding = {128, 0, 255}},
             output.bytes());
  });
}

void float_product(benchmark::State& state, const Isa& isa, const Layer& layer) {
  Context context(isa);
  const Tensor input = random_tensor<float>(layer.input_size(), 4),
               weights = random_tensor<float>(layer.outputs * layer.filter().depth(), 4);
  Tensor output(ElementType::float32, {layer.output_size()});
  const FloatFilter filter = pack_filter(isa, layer.filter(), weights.values<float>().data(), layer.strides());
  const Window window = layer.window();
  time(state, "MAC", layer.output_size() * layer.filter().depth(),
       [&] { convolve(context, window, input.values<float>().data(), filter, {}, output.values<float>().data()); });
}

/// An image of 56 by 56 by 64, as bytes and as floats.
struct Operands {
  static constexpr std::int64_t kCount = std::int64_t{56} * 56 * 64;

  Context context;
  Tensor bytes = random_tensor<std::uint8_t>(kCount, 127), floats = random_tensor<float>(kCount, 100),
         result = bytes.clone();
  ByteInput input{bytes.bytes(), {0.1F, 3}};
  ByteOutput output{result.bytes(), {0.2F, 5}};
  ByteTable table = make_table(input.params, output.params, [](float x) { return x * x; });
  Pooling pooling{Layer{"", 56, 64, 64, 3, 2}.window(), 64};
};

constexpr std::pair<const char*, void (*)(Operands&)> kElementwise[] = {
    {"quantize", [](Operands& o) { quantize(o.context, o.floats.values<float>().data(), Operands::kCount, o.output); }},
    {"dequantize",
     [](Operands& o) { dequantize(o.context, o.input, Operands::kCount, o.floats.values<float>().data()); }},
    {"add", [](Operands& o) { add(o.context, o.input, o.input, Operands::kCount, o.output); }},
    {"mul", [](Operands& o) { mul(o.context, o.input, o.input, Operands::kCount, o.output); }},
    {"look_up", [](Operands& o) { look_up(o.context, o.input.values, Operands::kCount, o.table, o.output.values); }},
    {"max_pool_3x3_s2", [](Operands& o) { max_pool(o.context, o.pooling, o.input.values, false, o.output.values); }},
    {"average_pool_3x3_s2", [](Operands& o) { average_pool(o.context, o.pooling, o.input, o.output); }},
};

void elementwise(benchmark::State& state, const Isa& isa, void (*kernel)(Operands&)) {
  Operands operands{Context(isa)};
  time(state, "elements", Operands::kCount, [&] { kernel(operands); });
}

void register_benchmarks(const Isa& isa) {
  const auto name = [&](const std::string& kind, const std::string& what) {
    return kind + "/" + what + "/" + std::string(isa.name);
  };
  for (const Layer& layer : kLayers) {
    benchmark::RegisterBenchmark(name("int8", layer.name), integer_product, isa, layer, 64);
    if (isa.tiles->dense.saturates && layer.groups == 1) {
      benchmark::RegisterBenchmark(name("int8_split", layer.name), integer_product, isa, layer, 127);
    }
    benchmark::RegisterBenchmark(name("float", layer.name), float_product, isa, layer);
  }
  for (const auto& [what, kernel] : kElementwise)
    benchmark::RegisterBenchmark(name("bytes", what), elementwise, isa, kernel);
}

}  // namespace
}  // namespace qfuse::kernels

int main(int count, char** words) {
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  benchmark::Initialize(&count, words);
  if (benchmark::ReportUnrecognizedArguments(count, words)) return 2;
  const auto isas = qfuse::kernels::supported_isas();
  for (const auto& isa : isas.subspan(isas.size() > 1 ? 1 : 0)) qfuse::kernels::register_benchmarks(isa);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
