#include "runtime/executor.h"

#include "core/convert.h"
#include "runtime/fold_constants.h"
#include "runtime/lowering.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/random.h"

namespace qfuse::runtime {

using namespace testing;

namespace {}  // namespace

TEST_CASE("a CNN is transposed once on the way in and once on the way out") {
  const ir::Model model = parse_graph(R"(
    g (float[2,4,6,5] x, float[4,4,3,3] w, float[4,1,1] gain, float[3,8,1,1] v) => (float[] y) {
      c = Conv <pads = [1,1,1,1]> (x, w)
      r = Relu(c)
      p = GlobalAveragePool(r)
      s = Sigmoid(p)
      m = Mul(r, s)
      a = Mul(m, gain)
      j = Concat <axis = 1> (a, r)
      q = MaxPool <kernel_shape = [2,2]> (j)
      y = Conv(q, v)
    })",
                                      {"w", "gain", "v"});
  CHECK(ops_of(testing::lowered(model)) == "Transpose Conv GlobalAveragePool Chain Concat MaxPool Conv Transpose");
  CHECK(distance(model, testing::lowered(model)) < 1e-5);
}

TEST_CASE("a clamp that the quantizer does not absorb runs in the integer epilogue, and a function as a table") {
  const ir::Model model = parse_graph(R"(
    g (int8[1,2,9,9] x) => (int8[] y) <float s = {0.0625}, int8 z = {0}, int8[2,2,1,1] q = {16, -9, 3, 7}> {
      a = DequantizeLinear(x, s, z)
      w = DequantizeLinear(q, s, z)
      c = Conv(a, w)
      r = Relu(c)
      rq = QuantizeLinear(r, s, z)
      b = DequantizeLinear(rq, s, z)
      h = HardSwish(b)
      y = QuantizeLinear(h, s, z)
    })");
  CHECK(ops_of(testing::lowered(model)) == "Transpose QLinearConv Table Transpose");
  CHECK(distance(model, testing::lowered(model)) == 0);
}

TEST_CASE("buffers are reused within a run, and across runs of any smaller shape") {
  const ir::Model model =
      parse_graph("g (float[N] x) => (float[N] y) { a = Neg(x)  b = Abs(a)  c = Neg(b)  d = Abs(c)  y = Neg(d) }");
  Executor executor(model, {});
  Random random(1);
  for (const std::int64_t length : {10, 1000, 1000, 500, 0, 1000}) executor.run({{random.tensor({length})}});
  CHECK(executor.resources().pool.total_bytes() == std::size_t{2} * 1000 * sizeof(float));
}

TEST_CASE("an observer sees a value that would otherwise be fused away") {
  const ir::Model model =
      parse_graph("g (float[1,1,2,2] x) => (float[] y) <float[1,1,1,1] w = {-2}> { c = Conv(x, w)  y = Relu(c) }");
  std::map<std::size_t, std::vector<float>> seen;
  Executor executor(model, {.observed = {"c", "x"}},
                    [&](std::size_t index, const Tensor& value) { seen[index] = to_vector<float>(value); });
  executor.run({{Tensor::of<float>({1, 1, 2, 2}, {1, -1, 2, 0})}});
  CHECK(seen == std::map<std::size_t, std::vector<float>>{{0, {-2, 2, -4, 0}}, {1, {1, -1, 2, 0}}});
  CHECK_FAILS(Executor(model, {.observed = {"nowhere"}}), InputError, "\"nowhere\"");
}

TEST_CASE("what the executor lacks is refused before any run, all at once") {
  CHECK_FAILS(Executor(parse_graph("g (float[2] x) => (float[2] y) { a = custom.One(x)  y = custom.Two(a) }"), {}),
              UnsupportedError, "custom.One (as in \"a\"), custom.Two (as in \"y\")");
  CHECK_FAILS(
      Executor(
          parse_graph(
              "g (uint8[2] x, float s) => (uint8[2] y) { y = com.microsoft.QLinearSigmoid <odd = 1> (x, s, , s) }"),
          {}),
      UnsupportedError, "QLinearSigmoid \"y\": the attribute odd is not supported");
}

TEST_CASE("a failed run names the node, and leaves the executor usable") {
  Executor executor(parse_graph("g (int64 i) => (float y) <float[2] t = {5, 6}> { [pick] y = Gather(t, i) }"), {});
  CHECK_FAILS(executor.run({{scalar_tensor<std::int64_t>(2)}}), InputError, "Gather \"pick\": index 2 is out of range");
  CHECK(to_scalar<float>(executor.run({{scalar_tensor<std::int64_t>(-1)}})[0]) == 6);
}

TEST_CASE("constants fold up to a DequantizeLinear, and never through it") {
  ir::Model model = parse_graph(R"(
    g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> {
      half = Constant <value_float = 0.5> ()
      s = Mul(half, half)
      q = QuantizeLinear(w, s)
      d = DequantizeLinear(q, s)
      n = Neg(d)
      y = Add(x, n)
    })");
  tidy(model);
  CHECK(ops_of(model) == "DequantizeLinear Neg Add");
  CHECK(to_vector<int>(*first_node(model, "DequantizeLinear").constant_input(0)) == std::vector{4, 8});
}

TEST_CASE("a constant that would enlarge the model is not folded") {
  const ir::Model model = parse_graph("g () => (float[] y) <int64[2] s = {1000, 1000}> { y = ConstantOfShape(s) }");
  CHECK(refusal(model, fold_constants) == "its result would enlarge the model");
}

}  // namespace qfuse::runtime
