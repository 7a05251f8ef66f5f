#include <numeric>

#include "calibrate/gradient/backward.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/random.h"

namespace qfuse::calibrate {

using namespace testing;

namespace {

double dot(const Tensor& left, const Tensor& right) {
  return std::transform_reduce(left.values<float>().begin(), left.values<float>().end(), right.values<float>().begin(),
                               0.0);
}

Tensor gradient_of(const ir::Model& model, const Tensor& input, std::set<std::string> readers = {}) {
  Tensor result;
  Backward(model, {{"y", [](const Tensor& y) { return Random(5).tensor(y.shape()); }}},
           {{"x", std::move(readers), [&](const Tensor&, const Tensor& gradient) { result = gradient.clone(); }}}, {})
      .run({&input, 1});
  return result;
}

ir::Model model_of(const std::string& body) {
  return parse_graph(text(R"(
    g (float[2,4,7,6] x, float[6,2,3,2] w, float[4,1,3,3] d, float[6,5] m, float[5,6] n, float[6] v, float[4,1,1] c) => (float[] y)
    <int64[1] one = {{1}}, int64[1] three = {{3}}, int64[2] rows = {{-1, 6}}, int64[3] picks = {{2, 0, 2}}, int64[8] pads = {{0,0,1,2,0,0,2,1}},
     float[4] scales = {{1, 1, 2, 2}}, float two = {{2}}> {{ {} }})",
                          body),
                     {"w", "d", "m", "n", "v", "c"});
}

}  // namespace

TEST_CASE("gradients agree with finite differences of the whole model") {
  const std::string body = GENERATE(
      "y = Conv <group = 2, pads = [1,0,2,1], dilations = [2,1]> (x, w)",
      "y = Conv <group = 2, strides = [3,2], pads = [0,1,0,0]> (x, w)",
      "y = Conv <group = 4, strides = [2,2], auto_pad = \"SAME_UPPER\"> (x, d)",
      "y = ConvTranspose <group = 2, strides = [2,2], pads = [1,1,0,0], output_padding = [1,0]> (x, d)",
      "y = MatMul(x, m)", "r = Reshape(x, rows) y = Gemm <transB = 1> (r, n)",
      "t = Transpose <perm = [0,1,3,2]> (x) s = MatMul(x, t) p = Softmax <axis = 2> (s) y = MatMul(p, x)",
      "s = Sigmoid(x) h = Mul(x, s) a = Sub(h, x) y = Mul(c, a)", "p = GlobalAveragePool(x) g = Tanh(p) y = Mul(x, g)",
      "y = LayerNormalization(x, v, v)", "q = Pow(x, two) s = ReduceMean(q, three) r = Sqrt(s) y = Div(x, r)",
      "s = ReduceSum <keepdims = 0> (x, one) y = LogSoftmax(s)",
      "a, b = Split <axis = 1, num_outputs = 2> (x) e = Exp(b) j = Concat <axis = 2> (e, a) y = Gather <axis = 2> (j, "
      "picks)",
      "p = Pad <mode = \"reflect\"> (x, pads) y = Slice(p, one, three, one)",
      "r = Resize(x, , scales) y = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (r)",
      "r = Relu(x) y = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)", "y = ReduceMax(x, three)",
      "k = CastLike(two, x) y = Mul(x, k)");
  CAPTURE(body);
  const ir::Model model = model_of(body);
  const Tensor input = Random(1).tensor({2, 4, 7, 6}), direction = Random(2).tensor(input.shape());
  constexpr float kStep = 5e-4F;
  const auto probed = [&](float step) {
    Tensor moved = input.clone();
    for (std::size_t i = 0; i < moved.size(); ++i) moved.values<float>()[i] += step * direction.values<float>()[i];
    const Tensor output = run_literally(model, {{"x", moved}}).at("y");
    return dot(output, Random(5).tensor(output.shape()));
  };
  const Tensor gradient = gradient_of(model, input);
  REQUIRE(gradient.shape() == input.shape());
  CHECK(std::abs(dot(gradient, direction) - (probed(kStep) - probed(-kStep)) / (2 * kStep)) <
        0.02 * std::sqrt(dot(gradient, gradient)));
}

TEST_CASE("a gradient can be limited to some readers, and crosses an op that has no rule") {
  const Tensor input = Random(1).tensor({2, 4, 7, 6});
  const Tensor direct = gradient_of(model_of("y = Identity(x)"), input);
  const Tensor through_one = gradient_of(model_of("a = Mul(x, two) y = Add(a, x)"), input, {"a"});
  CHECK(std::abs(dot(through_one, direct) / dot(direct, direct) - 2) < 1e-5);
  const Tensor guessed = gradient_of(model_of("y = InstanceNormalization(x, scales, scales)"), input);
  const double gain = dot(guessed, guessed) / dot(direct, direct);
  CHECK((gain > 1 && gain < 20));
}

}  // namespace qfuse::calibrate
