#include "qdq/fusion.h"

#include "qdq/export.h"
#include "qdq/quantizer_nodes.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::qdq {

using namespace testing;

namespace {

/// `body` computes r from a and b, which are dequantized inputs, or from the dequantized weights in `w`.
ir::Model group(const std::string& shape, const std::string& body,
                const std::string& tail = "y = QuantizeLinear(r, sy, zy)") {
  return parse_graph(text(R"(
    g (uint8[{0}] qa, uint8[{0}] qb) => ({1}[] y)
      <float sa = {{0.02}}, uint8 za = {{120}}, float sb = {{0.03}}, uint8 zb = {{90}}, float sy = {{0.05}}, uint8 zy = {{101}},
       int8[2,2] matrix = {{127, -90, 13, 77}}, int8[2,2,1,1] filter = {{127, -90, 13, 77}}, float[2] sw = {{0.01, 0.02}},
       int32[2] qbias = {{500, -900}}, float[2] sbias = {{0.0002, 0.0004}}, float[2] other = {{0.0004, 0.0008}},
       float[2] float_bias = {{0.33333, -1.7}}, float[2] huge = {{1e9, 0}}> {{
      a = DequantizeLinear(qa, sa, za)
      b = DequantizeLinear(qb, sb, zb)
      {2}
      {3}
    }})",
                          shape, tail.starts_with("y = Q") ? "uint8" : "float", body, tail));
}

ir::Model pruned(const ir::Model& model) { return rewritten(model, {}); }

constexpr char kFilter[] = "w = DequantizeLinear <axis = 0> (filter, sw) ";
constexpr char kMatrix[] = "w = DequantizeLinear <axis = 1> (matrix, sw) ";

}  // namespace

TEST_CASE("one rule fuses every op of the table, within one step") {
  using std::string_literals::operator""s;
  const auto [shape, body, fused] = GENERATE(table<std::string, std::string, std::string>({
      {"1,2,6,6", kFilter + "c = DequantizeLinear <axis = 0> (qbias, sbias)  r = Conv(a, w, c)"s, "QLinearConv"},
      {"1,2,6,6", kFilter + "c = DequantizeLinear <axis = 0> (qbias, other)  r = Conv(a, w, c)"s, "QLinearConv"},
      {"1,2,6,6", kFilter + "r = Conv(a, w, float_bias)"s, "QLinearConv"},
      {"3,9,2", kMatrix + "r = MatMul(a, w)"s, "QLinearMatMul"},
      {"3,4,4", "r = MatMul(a, b)", "QLinearMatMul"},
      {"30,2", kMatrix + "r = Gemm(a, w, float_bias)"s, "QGemm"},
      {"99", "r = Add(a, b)", "QLinearAdd"},
      {"99", "r = Mul(a, b)", "QLinearMul"},
      {"99", "r = Sigmoid(a)", "QLinearSigmoid"},
      {"99", "r = LeakyRelu <alpha = 0.3> (a)", "QLinearLeakyRelu"},
      {"4,9", "r = Concat <axis = -1> (a, b, a)", "QLinearConcat"},
      {"1,2,6,6", "r = AveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 1]> (a)", "QLinearAveragePool"},
      {"1,9,6,6", "r = GlobalAveragePool(a)", "QLinearGlobalAveragePool"},
  }));
  CAPTURE(body);
  const ir::Model before = group(shape, body), after = rewritten(before, {fuse_group});
  CHECK(ops_of(after) == fused);
  CHECK(distance(before, after) <= 1);
}

TEST_CASE("a product without a Q after it gives floats") {
  const auto [op, fused] =
      GENERATE(table<std::string, std::string>({{"Gemm", "QGemm"}, {"MatMul", "MatMulIntegerToFloat"}}));
  const ir::Model before = group("30,2", kMatrix, "y = " + op + "(a, w)"), after = rewritten(before, {fuse_group});
  CHECK(ops_of(after) == fused);
  CHECK(distance(before, after) < 1e-5);
}

TEST_CASE("data movement runs on the integers only between equal parameters") {
  const std::string pool = "r = MaxPool <kernel_shape = [2, 2]> (a)";
  const ir::Model before = group("1,2,6,6", pool, "y = QuantizeLinear(r, sa, za)"),
                  after = rewritten(before, {fuse_group});
  CHECK(ops_of(after) == "MaxPool");
  CHECK(distance(before, after) == 0);
  CHECK(refusal(pruned(group("1,2,6,6", pool)), fuse_group) ==
        "its output is not quantized with its input's parameters");
}

TEST_CASE("a group that a fused op would compute wrongly is left, with the reason") {
  const auto reason = [](const std::string& shape, const std::string& weight, const std::string& op) {
    return refusal(pruned(group(shape, weight + op)), fuse_group);
  };
  CHECK(reason("3,2", kMatrix, "r = Gemm <transB = 1> (a, w)") ==
        "the weight's scales do not follow its output channels");
  CHECK(reason("3,2", kMatrix, "r = Gemm <beta = 2.0> (a, w, float_bias)") == "its alpha or beta is not 1");
  CHECK(reason("1,2,3,3", kFilter, "r = Conv(a, w, huge)") == "its bias does not fit int32 at the scale of the sums");
  CHECK(reason("2", "", "r = Add(a, float_bias)") == "an input is not 8-bit with constant parameters");
  CHECK(refusal(pruned(group("1,2,3,3", kFilter, "y = Conv(a, w)")), fuse_group) ==
        "its output is not quantized to its input's type");
}

TEST_CASE("a clamp is dropped only where the quantizer saturates at its bounds") {
  const auto [clamp, scale, zero_point, dropped] = GENERATE(table<std::string, float, int, bool>({
      {"Relu(x)", 0.01F, 0, true},
      {"Relu(x)", 0.01F, 1, false},
      {"Clip(x, zero, one)", 1.0F / 255, 0, true},
      {"Clip(x, zero, one)", 1.0F / 254, 0, false},
      {"Clip(x, , one)", 0.01F, 155, true},
  }));
  const ir::Model before = pruned(parse_graph(text(R"(
    g (float[500] x) => (uint8[500] y) <float s = {{{}}}, uint8 z = {{{}}}, float zero = {{0}}, float one = {{1}}> {{
      r = {}
      y = QuantizeLinear(r, s, z)
    }})",
                                                   scale, zero_point, clamp)));
  const ir::Model after = rewritten(before, {drop_redundant_clamp});
  CHECK((ops_of(after) == "QuantizeLinear") == dropped);
  CHECK(distance(before, after) == 0);
  if (!dropped) CHECK(refusal(before, drop_redundant_clamp) == "the quantizer's range reaches past the clamp's");
}

TEST_CASE("fake quantization stores floats, and computes exactly the same") {
  const ir::Model before =
      group("1,2,6,6", std::string(kFilter) + "c = DequantizeLinear <axis = 0> (qbias, sbias)  r = Conv(a, w, c)");
  const ir::Model after = rewritten(before, {fake_quantize_constant});
  CHECK(ops_of(after) == "DequantizeLinear QuantizeLinear DequantizeLinear Conv QuantizeLinear");
  CHECK(first_node(after, "QuantizeLinear").constant_input(0)->type() == ElementType::float32);
  CHECK(distance(before, after) == 0);
}

}  // namespace qfuse::qdq
