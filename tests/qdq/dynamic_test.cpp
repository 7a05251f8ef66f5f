#include "qdq/dynamic.h"

#include "calibrate/row_scales.h"
#include "qdq/matrix_product.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::qdq {

using namespace testing;

namespace {

/// `body` computes y from x and the weights: w has scales by column, and t by row.
ir::Model weights_only(const std::string& shape, const std::string& body, int opset = 18) {
  return rewritten(parse_graph(text(R"(
    g (float[{}] x) => (float[] y)
      <int8[3,2] q = {{127, -90, -13, 77, 40, 5}}, int8[2,3] qt = {{127, -90, -13, 77, 40, 5}}, int8[2] z = {{3, -4}},
       float[2] s = {{0.01, 0.02}}, float[3] by_input = {{0.01, 0.02, 0.03}}, float[2] b = {{0.5, -2}},
       float[1,1,2] deep = {{0.5, -2}}> {{
      w = DequantizeLinear <axis = 1> (q, s)
      t = DequantizeLinear <axis = 0> (qt, s)
      {}
    }})",
                                    shape, body),
                               {}, opset),
                   {});
}

std::vector<const ir::Node*> products_of(const ir::Model& model) {
  std::vector<const ir::Node*> products;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (is_matrix_product(node)) products.push_back(&node);
  });
  return products;
}

/// Last product first, which is the order in which sharing is hardest.
ir::Model dynamic(const ir::Model& model, Granularity granularity) {
  ir::Model copy = model.clone();
  std::vector<const ir::Node*> products = products_of(copy);
  std::ranges::reverse(products);
  for (const ir::Node* product : products) REQUIRE(make_dynamic(copy, *product, granularity));
  copy.compact();
  return copy;
}

ir::Outcome per_tensor(const ir::Node& node) { return dynamic_layer(node, Granularity::per_tensor, 18); }

}  // namespace

TEST_CASE("a dynamic product stays near the product of floats") {
  const auto [shape, body] = GENERATE(table<std::string, std::string>({
      {"2,5,3", "y = MatMul(x, w)"},
      {"3", "y = MatMul(x, w)"},
      {"5,3", "y = Gemm(x, w, b)"},
      {"5,3", "y = Gemm <transB = 1> (x, t, b)"},
      {"3,5", "y = Gemm <transA = 1> (x, w)"},
      {"5,3", "v = DequantizeLinear <axis = -1> (q, s, z)  y = MatMul(x, v)"},
  }));
  const Granularity granularity = GENERATE(Granularity::per_tensor, Granularity::per_token);
  const int opset = GENERATE(13, 18, 21);
  CAPTURE(body, granularity, opset);
  const ir::Model before = weights_only(shape, body, opset), after = dynamic(before, granularity);
  CHECK(products_of(after).empty() == (granularity == Granularity::per_tensor));
  CHECK(distance(before, after) < 0.05);
}

TEST_CASE("products of one input share its quantization") {
  const ir::Model before = weights_only("5,3", "p = MatMul(x, w)  r = Gemm <transB = 1> (x, t, b)  y = Sub(p, r)");
  CHECK(ops_of(dynamic(before, Granularity::per_tensor)) ==
        "DynamicQuantizeLinear MatMulInteger Cast Mul Mul MatMulInteger Cast Mul Mul Add Sub");
  const ir::Model per_token = dynamic(before, Granularity::per_token);
  const std::string ops = ops_of(per_token);
  for (const char* step : {"ReduceMax", "Div", " QuantizeLinear"})
    CHECK((ops.find(step) != std::string::npos && ops.find(step) == ops.rfind(step)));
  CHECK(distance(before, per_token) < 0.1);
}

TEST_CASE("per token, a huge row spoils neither a small one nor one of zeros") {
  const ir::Model before = weights_only("3,3", "y = MatMul(x, w)");
  const Sample input{{"x", Tensor::of<float>({3, 3}, {1e4F, -3e3F, 20, 0.3F, -0.1F, 0.2F, 0, 0, 0})}};
  const Tensor expected = run_literally(before, input).at("y");
  const Tensor found = run_literally(dynamic(before, Granularity::per_token), input).at("y");
  for (const int i : {2, 3}) CHECK(std::abs(found.values<float>()[i] - expected.values<float>()[i]) < 0.004F);
  for (const int i : {4, 5}) CHECK(found.values<float>()[i] == 0);
}

TEST_CASE("an addend that enlarges a dynamic product's result is kept from passing for its bias") {
  const auto ops = [](const std::string& addend) {
    return ops_of(
        dynamic(weights_only("5,3", "p = MatMul(x, w)  y = Add(p, " + addend + ")"), Granularity::per_tensor));
  };
  CHECK(ops("b").ends_with("Mul Add"));
  CHECK(ops("deep").ends_with("Mul Sum Add"));
}

TEST_CASE("a product without a dynamic form gets a reason") {
  CHECK(refusal(weights_only("5,3", "v = DequantizeLinear <axis = 0> (q, by_input)  y = MatMul(x, v)"), per_tensor) ==
        "the weight's scales do not follow its output channels");
  CHECK(refusal(weights_only("5,3", "y = Gemm <alpha = 2.0> (x, w)"), per_tensor) == "its alpha or beta is not 1");
}

TEST_CASE("a dynamic LSTM gets transposed weights with a scale per gate unit") {
  ir::Model model = parse_graph(R"(
    g (float[4,1,5] x, float[2,12,5] w, float[2,12,3] r) => (float[] y) {
      y = LSTM <direction = "bidirectional", hidden_size = 3> (x, w, r)
    })",
                                {"w", "r"});
  const ir::Node& lstm = first_node(model, "LSTM");
  REQUIRE(!dynamic_lstm_obstacle(lstm));
  const Tensor original = *lstm.constant_input(1);
  make_dynamic_lstm(model, lstm, calibrate::encode_rows(original, calibrate::RowUse::paired),
                    calibrate::encode_rows(*lstm.constant_input(2), calibrate::RowUse::paired));
  REQUIRE(ops_of(model) == "DynamicQuantizeLSTM");
  const ir::Node& node = first_node(model, "DynamicQuantizeLSTM");
  const Tensor &integers = *node.constant_input(1), &scales = *node.constant_input(8);
  REQUIRE(integers.shape() == Shape{2, 5, 12});
  REQUIRE(scales.shape() == Shape{2, 12});
  CHECK(node.constant_input(2)->shape() == Shape{2, 3, 12});
  for (int unit = 0; unit < 24; ++unit) {
    const float scale = scales.values<float>()[unit];
    for (int k = 0; k < 5; ++k) {
      const float found = scale * integers.values<std::int8_t>()[(unit / 12 * 5 + k) * 12 + unit % 12];
      CHECK(std::abs(found - original.values<float>()[unit * 5 + k]) <= scale * 0.501F);
    }
  }
}

}  // namespace qfuse::qdq
