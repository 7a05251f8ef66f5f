// Times the kernels on one thread, on the layer shapes of real models, for one instruction set.
//
// usage: kernel-benchmarks [--isa=NAME] [Google Benchmark's options]
#include <benchmark/benchmark.h>

#include <iostream>

#include "kernels/pool.h"
#include "qfuse/error.h"
#include "references.h"

namespace qfuse::kernels {
namespace {

template <class Kernel>
void time(benchmark::State& state, const char* unit, std::int64_t count, const Kernel& kernel) {
  while (state.KeepRunning()) kernel();
  state.counters[unit] = {static_cast<double>(count), benchmark::Counter::kIsIterationInvariantRate};
}

void reference(benchmark::State& state, const Workload& workload) {
  if (!workload.run) return state.SkipWithMessage("not in this build");
  time(state, "MAC", workload.multiply_adds, workload.run);
}

/// Weights within 64 obey the pair rule. Within 72 one pair in 80 breaks it, as in other tools' files, and within 127
/// one in four.
void integer_product(benchmark::State& state, const Isa& isa, const Layer& layer, int weight_limit) {
  Context context(isa);
  const Tensor input = random_tensor<std::uint8_t>(layer.input_size(), 127);
  const Tensor weights = random_tensor<std::int8_t>(layer.outputs * layer.filter().depth(), weight_limit);
  Tensor output(ElementType::uint8, {layer.output_size()});
  const IntegerFilter filter =
      pack_filter(isa, layer.filter(), {weights.bytes(), true, layer.strides(), std::array{0}}, layer.window());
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
  benchmark::RegisterBenchmark(name("limit", "registers"), reference, register_loop(isa.name));
  for (const Layer& layer : kLayers) {
    benchmark::RegisterBenchmark(name("int8", layer.name), integer_product, isa, layer, 64);
    benchmark::RegisterBenchmark(name("onednn", layer.name),
                                 [&](benchmark::State& state) { reference(state, onednn_layer(isa.name, layer)); });
    if (isa.tiles->dense.saturates && layer.groups == 1) {
      benchmark::RegisterBenchmark(name("int8_sparse", layer.name), integer_product, isa, layer, 72);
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
  constexpr std::string_view kOption = "--isa=";
  const bool chosen = count > 1 && std::string_view(words[count - 1]).starts_with(kOption);
  if (benchmark::ReportUnrecognizedArguments(count - (chosen ? 1 : 0), words)) return 2;
  try {
    qfuse::kernels::register_benchmarks(qfuse::kernels::find_isa(chosen ? words[count - 1] + kOption.size() : "auto"));
  } catch (const qfuse::Error& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
  std::string supported;
  for (const auto& isa : qfuse::kernels::supported_isas()) supported.append(isa.name).append(" ");
  benchmark::AddCustomContext("isas", supported);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
