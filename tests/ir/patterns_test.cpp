#include "ir/patterns.h"

#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::ir {

using namespace testing;

namespace {

Model graph_of(const std::string& nodes) {
  return parse_graph(R"(
    g (float[2,4,4] x, float[2,4,4] other, bool[4,4] keep, float[4] gain, float[4] shift, float[4,1] column) => (float[] y)
      <float one = {1}, float two = {2}, float three = {3}, float half = {0.5}, float root = {1.4142135},
       float small = {0.001}, float cubic = {0.044715}, float slope = {0.7978846}> {)" +
                         nodes + "}",
                     {"gain", "shift", "column"}, 17);
}

const Node& last_of(const Model& model) { return model.graph().nodes().back(); }

const std::string kCentred = R"(m = ReduceMean <axes = [2]> (x)  c = Sub(x, m)  s = Pow(c, two)
                                v = ReduceMean <axes = [-1]> (s)  e = Add(v, small)  d = Sqrt(e)  n = Div(c, d) )";

}  // namespace

TEST_CASE("a LayerNorm in small ops gives its operands") {
  const Model model = graph_of(kCentred + "g = Mul(gain, n)  y = Add(g, shift)");
  const NormalizationMatch match = match_normalization(last_of(model)).value_or(NormalizationMatch{});
  REQUIRE(match.centres);
  CHECK((match.input->name() == "x" && match.scale->name() == "gain" && match.bias->name() == "shift"));
  CHECK((match.epsilon == 0.001F && match.axis == -1));
  CHECK_FALSE(match_normalization(last_of(graph_of(kCentred + "y = Mul(n, column)"))));
}

TEST_CASE("an RMSNorm matches only over trailing axes of the value that it divides") {
  const auto axis_of = [](const std::string& axes, const std::string& divided) {
    const Model model =
        graph_of("s = Mul(x, x)  v = ReduceMean <axes = " + axes +
                 "> (s)  e = Add(small, v)  d = Sqrt(e)  r = Reciprocal(d)  y = Mul(r, " + divided + ")");
    const auto match = match_normalization(last_of(model));
    return match && !match->centres ? match->axis : 0;
  };
  CHECK(axis_of("[-1]", "x") == -1);
  CHECK(axis_of("[2, 1]", "x") == -2);
  CHECK(axis_of("[1]", "x") == 0);
  CHECK(axis_of("[-1]", "other") == 0);
}

TEST_CASE("activations match in any order of their factors, and only with their own constants") {
  const auto function_of = [](const std::string& nodes) {
    const Model model = graph_of("p = Mul(x, other) " + nodes);
    const auto match = match_activation(last_of(model));
    return match && match->input->name() == "p" ? std::optional(match->function) : std::nullopt;
  };
  const std::string erf = "a = Div(p, root)  e = Erf(a)  b = Add(one, e) ";
  CHECK(function_of(erf + "c = Mul(p, b)  y = Mul(c, half)") == Activation::gelu);
  CHECK(function_of(erf + "c = Div(b, two)  y = Mul(c, p)") == Activation::gelu);
  CHECK(function_of(erf + "c = Mul(x, b)  y = Mul(c, half)") == std::nullopt);
  CHECK(function_of(erf + "c = Mul(p, b)  y = Mul(c, slope)") == std::nullopt);
  const std::string tanh =
      " b = Add(p, a)  c = Mul(slope, b)  t = Tanh(c)  u = Add(t, one)  h = Mul(half, p)  y = Mul(h, u)";
  CHECK(function_of("q = Pow(p, three)  a = Mul(q, cubic)" + tanh) == Activation::gelu_tanh);
  CHECK(function_of("q = Pow(p, two)  a = Mul(q, cubic)" + tanh) == std::nullopt);
  CHECK(function_of("s = Sigmoid(p)  y = Mul(s, p)") == Activation::silu);
  CHECK(function_of("s = Sigmoid(p)  y = Mul(s, x)") == std::nullopt);
}

TEST_CASE("attention gathers its factors and masks, and needs a Softmax over the keys") {
  const std::string scores =
      "q = Mul(x, half)  s = MatMul(q, other)  t = Div(s, two)  w = Where(keep, t, small)  m = Add(gain, w) ";
  const Model model = graph_of(scores + "p = Softmax <axis = 2> (m)  y = MatMul(p, x)");
  const AttentionMatch match = match_attention(last_of(model)).value_or(AttentionMatch{});
  REQUIRE(match.selection);
  CHECK((match.query->name() == "x" && match.key->name() == "other" && match.mask->name() == "gain"));
  CHECK(match.scale == 0.25F);
  CHECK_FALSE(match_attention(last_of(graph_of(scores + "p = Softmax <axis = 1> (m)  y = MatMul(p, x)"))));
}

}  // namespace qfuse::ir
