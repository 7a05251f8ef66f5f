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

}  // namespace qfuse::runtime
