#include "calibrate/equalize/balance.h"
#include "calibrate/equalize/channel_map.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/random.h"

namespace qfuse::calibrate {

using namespace testing;

TEST_CASE("any factors and shifts that the channel map allows leave a model's results as they were") {
  const auto [body, expected_nodes] = GENERATE(table<std::string, std::size_t>({
      {"a = Conv(x, w1, b1) r = Relu(a) e = Conv <group = 4, pads = [1,1,1,1]> (r, d, b2) y = Conv(e, w2)", 1},
      {"a = Conv(x, w1) r = LeakyRelu(a) e = Conv(r, w2, b2) s = Add(a, e) p = MaxPool <kernel_shape = [2,2]> (s) y = "
       "Conv(p, w3)",
       1},
      {"a = Conv(x, w1) p = GlobalAveragePool(a) e = Conv(p, w2) g = Sigmoid(e) s = Mul(g, a) y = Conv(s, w3)", 2},
      {"a = Conv(x, w1, b1) g = Sigmoid(a) s = Mul(a, g) e = Conv(s, w2) h = HardSwish(e) y = Conv(h, w3)", 4},
      {"a = Conv(x, w1) e = ConvTranspose <group = 2> (a, t, b1) j = Concat <axis = 1> (a, e) y = Conv <group = 2> (j, "
       "w2)",
       1},
      {"a = Conv(x, w1) p = GlobalAveragePool(a) f = Flatten(p) e = Gemm <transB = 1> (f, m1, b1) r = Relu(e) y = "
       "Gemm(r, m2)",
       1},
      {"n = LayerNormalization(x, b1, b2) q = MatMul(n, m1) k = Add(q, b3) u = Tanh(k) v = MatMul(u, m2) y = Add(v, n)",
       4},
      {"e = Erf(x) n = Mul(e, b1) g = MatMul(n, m1) u = MatMul(n, m2) s = Tanh(g) h = Mul(s, u) y = MatMul(h, m3)", 1},
  }));
  CAPTURE(body);
  const ir::Model model = parse_graph(text(R"(
    g (float[2,4,4,4] x, float[4,4,1,1] w1, float[4,4,1,1] w2, float[4,4,1,1] w3, float[4,1,3,3] d, float[4,2,1,1] t,
       float[4,4] m1, float[4,4] m2, float[4,4] m3, float[4] b1, float[4] b2, float[4] b3) => (float[] y) {{ {} }})",
                                           body),
                                      {"w1", "w2", "w3", "d", "t", "m1", "m2", "m3", "b1", "b2", "b3"});
  ir::Model changed = model.clone();
  const qdq::Placement placement = qdq::place_quantizers(changed.graph());
  const ChannelMap map = map_channels(changed.graph(), placement, {});
  Random random(3);
  std::vector<float> factors;
  factors.reserve(map.frozen.size());
  for (const bool frozen : map.frozen) factors.push_back(frozen ? 1 : random.real(0.2F, 5));
  std::vector<ScaledValue> values;
  for (const MappedValue& mapped : map.values) {
    if (map.frozen[mapped.factors[0]]) continue;
    ScaledValue& value =
        values.emplace_back(describe(mapped, {}, random.normal(mapped.shiftable ? mapped.factors.size() : 0)));
    for (const std::size_t factor : mapped.factors) value.scales.push_back(factors[factor]);
  }
  REQUIRE(values.size() >= 3);
  CHECK(rescale(changed, values).new_nodes.size() == expected_nodes);
  CHECK(distance(model, changed) < 1e-4);
}

TEST_CASE("balancing evens out the channels' ranges, as far as the next weight and the bounds allow") {
  BalanceProblem problem{.activations = {{{0, 1, 2}, {1, 100, 1}, {0, 0, 0}, {1, 1e-4, 1}}},
                         .least = {1e-3, 1, 0.5},
                         .most = {1e3, 1, 1e3}};
  const Balance free = balance(problem, 60);
  CHECK((free.factors[0] < 0.03 && free.factors[1] == 1 && free.factors[2] == 0.5));
  CHECK(free.damage[0] < balance(problem, 0).damage[0] / 5);

  problem.weights = {{{{{0, 1, 2}, {1, 1, 1}, {{{1, 1, 1}, 1, 0}}}}}};
  const double restrained = balance(problem, 60).factors[0];
  CHECK((restrained > 0.05 && restrained < 0.2));  // where 1e4 f² meets 1 / f²
}

}  // namespace qfuse::calibrate
