#include "qdq/placement.h"

#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::qdq {

using namespace testing;

namespace {

struct Summary {
  std::string quantized;  // the values that get a quantizer
  std::string observed;
  std::string reasons;
};

Summary place(const std::string& body, bool integer_io = false) {
  const ir::Model model = parse_graph(text(R"(
    g (float[1,4,4,4] x, float[4,4,1,1] w, float[64,4] m, float[4,4] square, float[4] b) => (float[] y)
      <float[4] mask = {{0, 0, -1e4, -1e4}}> {{ {} }})",
                                           body),
                                      {"w", "m", "square", "b"});
  const Placement placement = place_quantizers(model.graph(), {integer_io});
  std::vector<std::string> quantized, reasons;
  for (const Quantizer& quantizer : placement.quantizers) quantized.push_back(quantizer.value->name());
  for (const auto& [node, reason] : placement.float_nodes) reasons.push_back(node->op() + ": " + reason);
  return {listed(quantized), listed(placement.observed_values()), listed(reasons)};
}

}  // namespace

TEST_CASE("a chain of clamps and data movement shares the range of its last value") {
  const Summary found =
      place("c = Conv(x, w)  t = Transpose(c)  r = Relu(t)  f = Flatten <axis = 0> (r)  y = Gemm(f, m)");
  CHECK(found.quantized == "x, c, t, r, f");
  CHECK(found.observed == "x, f");
  CHECK(found.reasons.empty());
}

TEST_CASE("a Relu does not narrow a value that others read too") {
  CHECK(place("c = Conv(x, w)  r = Relu(c)  s = Add(c, r)  y = Conv(s, w)").observed == "x, c, s, y");
}

TEST_CASE("what follows the last layer stays float, except a clamp on a Conv") {
  const Summary after_gemm = place("f = Flatten(x)  g = Gemm(f, m)  y = Relu(g)");
  CHECK(after_gemm.quantized == "f");
  CHECK(after_gemm.reasons == "Flatten: an input is float, Relu: no quantized layer reads its result");
  const Summary after_conv = place("c = Conv(x, w)  r = Relu(c)  y = Sigmoid(r)");
  CHECK(after_conv.observed == "x, r");
  CHECK(after_conv.reasons == "Sigmoid: no quantized layer reads its result");
}

TEST_CASE("Sigmoid has a fixed range, and an op without a row ends the integer region") {
  CHECK(place("c = Conv(x, w)  s = Sigmoid(c)  p = Mul(c, s)  y = Conv(p, w)").observed == "x, c, p, y");
  CHECK(place("c = Conv(x, w)  s = Erf(c)  p = Mul(c, s)  y = Conv(p, w)").reasons ==
        "Erf: this op has no 8-bit form, Mul: an input is float");
}

TEST_CASE("a mask is added in float") {
  CHECK(place("c = Conv(x, w)  a = Add(c, mask)  s = Sigmoid(a)  y = Conv(s, w)").reasons ==
        "Add: a constant is as large as a mask, Sigmoid: an input is float");
}

TEST_CASE("a bridge runs on integers only where that costs no rounding") {
  CHECK(place("c = Conv(x, w)  s = Softmax(c)  y = Conv(s, w)").reasons.empty());
  const Summary found = place("p = MatMul(x, square)  s = Softmax(p)  y = MatMul(s, square)");
  CHECK(found.quantized == "x, s");
  CHECK(found.reasons == "Softmax: it runs on integers only between two 8-bit tensors");
}

TEST_CASE("the Add after a MatMul on many axes is that layer's bias") {
  const Summary found = place("p = MatMul(x, square)  q = Add(p, b)  y = MatMul(q, square)");
  CHECK(found.quantized == "x, q");
  CHECK(found.reasons.empty());
}

TEST_CASE("a layer that cannot be quantized has a reason") {
  CHECK(place("y = MatMul(x, x)").reasons == "MatMul: it has no constant weight");
  CHECK(place("y = MatMul(x, b)").reasons == "MatMul: its weight has no axis of output channels");
}

TEST_CASE("integer inputs and outputs extend the integer region to the graph's ends") {
  const Summary found = place("f = Flatten(x)  g = Gemm(f, m)  y = Relu(g)", /*integer_io=*/true);
  CHECK(found.quantized == "x, f, g, y");
  CHECK(found.reasons.empty());
}

}  // namespace qfuse::qdq
