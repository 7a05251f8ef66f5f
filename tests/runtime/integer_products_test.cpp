#include "runtime/fold_constants.h"
#include "runtime/lowering.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::runtime {

using namespace testing;

TEST_CASE("a 4-bit weight between 8-bit quantizers runs on the integer kernels") {
  const auto [input, weight, axis, call, fused] =
      GENERATE(table<std::string, std::string, int, std::string, std::string>({
          {"1,5,6,6", "3,5,3,3", 0, "Conv(a, v)", "Transpose QLinearConv Transpose"},
          {"4,21", "3,21", 0, "Gemm <transB = 1> (a, v)", "QGemm"},
          {"4,21", "21,3", 1, "MatMul(a, v)", "QLinearMatMul"},
      }));
  const auto [type, params] = GENERATE(table<std::string, std::string>({
      {"INT4", "float ws = {0.3}, int8 wz = {0}"},
      {"INT4", "float[3] ws = {0.3, 0.2, 0.4}, int8[3] wz = {0, -2, 1}"},
      {"UINT4", "float[3] ws = {0.3, 0.2, 0.4}, int8[3] wz = {8, 7, 9}"},
  }));
  CAPTURE(call, type, params);
  ir::Model model = parse_graph(text(R"(
    g (uint8[{0}] x, float[{1}] w) => (uint8[] y) <float s = {{0.03}}, uint8 z = {{120}}, float t = {{0.4}}, {4}> {{
      n = Cast <to = {5}> (wz)
      q = QuantizeLinear <axis = {2}> (w, ws, n)
      v = DequantizeLinear <axis = {2}> (q, ws, n)
      a = DequantizeLinear(x, s, z)
      r = {3}
      y = QuantizeLinear(r, t, z)
    }})",
                                     input, weight, axis, call, params, type == "INT4" ? 22 : 21),
                                {"w"}, 21);
  tidy(model);
  const Sample sample = random_sample(model);
  CHECK(distance(run_literally(model, sample), run_executor(model, sample)) <= 1);
  lower(model);
  CHECK(ops_of(model) == fused);
}

TEST_CASE("a Conv of 8-bit operands sums on integers even if its output stays float") {
  const auto [weight, call] = GENERATE(table<std::string, std::string>({
      {"3,3,3,3", "Conv <pads = [1, 1, 1, 1]> (a, v, b)"},
      {"3,1,3,3", "Conv <group = 3> (a, v)"},
  }));
  ir::Model model = parse_graph(text(R"(
    g (int8[2,3,6,6] x, float[{}] w, float[3] b) => (float[] y)
        <float s = {{0.03}}, int8 z = {{-7}}, float[3] ws = {{0.03, 0.02, 0.04}}, int8[3] wz = {{0, 0, 0}}> {{
      q = QuantizeLinear <axis = 0> (w, ws, wz)
      v = DequantizeLinear <axis = 0> (q, ws, wz)
      a = DequantizeLinear(x, s, z)
      y = {}
    }})",
                                     weight, call),
                                {"w", "b"}, 21);
  tidy(model);
  const Sample sample = random_sample(model), found = run_executor(model, sample);
  CHECK(distance(run_literally(model, sample), found) < 1e-4);
  CHECK(distance(run_executor(model, sample, "scalar"), found) == 0);
  lower(model);
  CHECK(ops_of(model) == "Transpose ScaledConv Transpose");
}

}  // namespace qfuse::runtime
