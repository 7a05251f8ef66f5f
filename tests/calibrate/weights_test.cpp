#include "calibrate/weights.h"

#include "core/convert.h"

#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::calibrate {

using namespace testing;

namespace {

struct Stored {
  qdq::QuantizedConstant weight;
  std::optional<qdq::QuantizedConstant> bias;
};

/// What the model's one layer comes to hold.
Stored plan_of(const ir::Model& original, float input_scale = 0.1F, formats::WeightFormat format = {}) {
  ir::Model model = original.clone();
  const qdq::Placement placement = qdq::place_quantizers(model.graph());
  const QuantParams params{.scales = {input_scale}, .zero_points = {0}};
  qdq::insert_quantizers(model, placement, {{"x", params}, {"y", params}});
  const qdq::Layer& layer = placement.layers.at(0);
  qdq::WeightInserter(model).insert(layer,
                                    round_to_nearest(kernels::Context(kernels::find_isa("auto")), layer, format));
  const auto stored = [&](std::size_t index) {
    const ir::Node& dequantize = *layer.node->input(index)->producer();
    const Tensor& integers = *dequantize.constant_input(0);
    return qdq::QuantizedConstant{integers, read_params(*dequantize.constant_input(1), dequantize.constant_input(2),
                                                        integers.type(), dequantize.integer("axis", 0))};
  };
  return {stored(1), layer.bias ? std::optional(stored(2)) : std::nullopt};
}

/// The weight has the given shape and values.
std::vector<int> integers_of(const std::string& layer, const std::string& shape, const std::string& values) {
  const ir::Model model = parse_graph(
      text("g (float[] x) => (float[] y) <float[{}] w = {{{}}}> {{ y = {} (x, w) }}", shape, values, layer));
  return to_vector<int>(plan_of(model).weight.integers);
}

}  // namespace

TEST_CASE("scales lie on the axis of the output channels") {
  const auto [layer, shape, axis, scales, biases] =
      GENERATE(table<std::string, std::string, int, std::size_t, std::size_t>({
          {"Conv(x, w, b)", "6,2,3,3", 0, 6, 6},
          {"ConvTranspose <group = 2> (x, w, b)", "4,3,2,2", 1, 3, 6},
          {"Gemm(x, w, b)", "5,6", 1, 6, 6},
          {"Gemm <transB = 1> (x, w, b)", "6,5", 0, 6, 6},
          {"MatMul(x, w)", "5,6", 1, 6, 0},
          {"MatMul(x, w)", "2,5,6", 0, 1, 0},
      }));
  const ir::Model model =
      parse_graph(text("g (float[] x, float[{}] w, float[6] b) => (float[] y) {{ y = {} }}", shape, layer), {"w", "b"});
  const Stored plan = plan_of(model);
  CHECK(plan.weight.params.axis == axis);
  CHECK(plan.weight.params.scales.size() == scales);
  const std::vector<float> bias_scales = plan.bias ? plan.bias->params.scales : std::vector<float>{};
  REQUIRE(bias_scales.size() == biases);
  for (std::size_t channel = 0; channel < biases; ++channel)
    CHECK(bias_scales[channel] == 0.1F * plan.weight.params.scale(channel % scales));
}

TEST_CASE("the pair rule narrows exactly the weights that ONNX Runtime adds together") {
  using Ints = std::vector<int>;
  // Neighbouring channels at one tap pair up; the same channel at neighbouring taps does not.
  CHECK(integers_of("Conv", "1,2,2", "1, 0, 1, 0") == Ints{64, 0, 64, 0});
  CHECK(integers_of("Conv", "1,2,2", "1, 1, 0, 0") == Ints{127, 127, 0, 0});
  CHECK(integers_of("Conv", "1,2,1", "1, -1") == Ints{127, -127});
  // With three channels, the last of one tap pairs with the first of the next.
  CHECK(integers_of("Conv", "1,3,2", "0, 1, 0, 0, 1, 0") == Ints{0, 64, 0, 0, 64, 0});
  // A depthwise Conv has no pairs, unless it multiplies its channels.
  CHECK(integers_of("Conv <group = 2>", "2,1,2", "1, 1, -1, -1") == Ints{127, 127, -127, -127});
  CHECK(integers_of("Conv", "2,1,2", "1, 1, -1, -1") == Ints{64, 64, -64, -64});
  // A matrix pairs its rows, and leaves an odd last one alone.
  CHECK(integers_of("MatMul", "3,2", "1, 0, 1, 1, 0, 1") == Ints{64, 0, 64, 127, 0, 127});
  CHECK(integers_of("Gemm <transB = 1>", "2,2", "1, 1, 1, 0") == Ints{64, 64, 127, 0});
}

TEST_CASE("seven-bit weights stay within 63, and four-bit ones clip an outlier for a finer step") {
  std::string values = "9";
  for (int i = 0; i < 200; ++i) values += i % 2 == 0 ? ", 1" : ", -1";
  const ir::Model model =
      parse_graph(text("g (float[] x) => (float[] y) <float[201,1] w = {{{}}}> {{ y = MatMul(x, w) }}", values));
  CHECK(to_vector<int>(plan_of(model, 1, {.seven_bits = true}).weight.integers)[0] == 63);
  const qdq::QuantizedConstant narrow = plan_of(model, 1, {.type = ElementType::int4}).weight;
  CHECK((narrow.integers.type() == ElementType::int4 && narrow.params.scale() < 0.8F * 9 / 7));
}

TEST_CASE("rounding cannot push a pair past the limit") {
  for (int thousandths = 1; thousandths < 400; ++thousandths) {
    const float unit = static_cast<float>(thousandths) / 1000;
    const std::vector<int> pair = integers_of("MatMul", "2,1", text("{:e}, {:e}", 63.5F * unit, 64.5F * unit));
    REQUIRE((pair[0] + pair[1] == 127 || pair[0] + pair[1] == 128));
  }
}

TEST_CASE("a channel's scale widens until its bias fits, and zero weights keep their bias") {
  const ir::Model model = parse_graph(R"(
    g (float[] x) => (float[] y) <float[1,4] w = {1e-9, 0, 0, 1}, float[4] b = {50, -0.003, 0, 2}> { y = Gemm(x, w, b) })");
  const Stored plan = plan_of(model, 1e-3F, {.type = GENERATE(ElementType::int8, ElementType::uint8)});
  const qdq::QuantizedConstant bias = plan.bias.value_or(qdq::QuantizedConstant{});
  const std::vector<float> restored = to_vector<float>(dequantized(bias.integers, bias.params)),
                           original{50, -0.003F, 0, 2};
  for (std::size_t i = 0; i < 4; ++i) {
    CHECK(std::abs(restored[i] - original[i]) <= 1e-5F * std::abs(original[i]));
    CHECK(std::abs(to_vector<double>(bias.integers)[i]) < 1.1e9);
  }
  CHECK(plan.weight.params.scale(3) <= 1.0F / 127);
}

}  // namespace qfuse::calibrate
