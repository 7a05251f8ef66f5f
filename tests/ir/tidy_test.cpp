#include "ir/tidy.h"

#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::ir {

using namespace testing;

namespace {

void check_rewrite(const Model& before, std::initializer_list<Rule> rules, const std::string& ops) {
  const Model after = rewritten(before, rules);
  CHECK(ops_of(after) == ops);
  CHECK(distance(before, after) < 1e-5);
}

Model padded_conv(const std::string& pads, const std::string& pad, const std::string& conv_attributes = "") {
  return parse_graph(text(R"(
    g (float[1,2,5,5] x, float[3,2,3,3] w) => (float[1,3,H,W] y) <int64[8] p = {{{}}}, float one = {{1}}> {{
      padded = {}
      y = Conv {} (padded, w)
    }})",
                          pads, pad, conv_attributes),
                     {"w"});
}

}  // namespace

TEST_CASE("BatchNormalization folds into each kind of product") {
  const auto [input, weight, product, op] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"2,4,5,5", "4,2,3,3", "Conv <group = 2> (x, w, b)", "Conv"},
      {"2,3,5", "4,3,2", "Conv(x, w)", "Conv"},
      {"2,4,3,3", "4,2,2,2", "ConvTranspose <group = 2> (x, w, b)", "ConvTranspose"},
      {"2,3", "3,4", "Gemm(x, w, b)", "Gemm"},
      {"2,3", "4,3", "Gemm <transB = 1> (x, w)", "Gemm"},
  }));
  const Model model = parse_graph(text(R"(
    g (float[{}] x, float[{}] w, float[4] b, float[4] gain, float[4] shift, float[4] mean) => (float[] y)
      <float[4] variance = {{1, 2, 0.5, 0.1}}> {{
      p = {}
      y = BatchNormalization <epsilon = 0.01> (p, gain, shift, mean, variance)
    }})",
                                       input, weight, product),
                                  {"w", "b", "gain", "shift", "mean"});
  check_rewrite(model, {fold_channel_affine}, op);
}

TEST_CASE("a Mul and an Add fold into a Conv only if they follow its channels") {
  const auto [shape, ops] = GENERATE(table<std::string, std::string>(
      {{"3,1,1", "Conv"}, {"1,3,1,1", "Conv"}, {"1", "Conv"}, {"3", "Conv Mul Add"}, {"1,1,3,1,1", "Conv Mul Add"}}));
  const Model model = parse_graph(text(R"(
    g (float[1,2,3,3] x, float[3,2,1,1] w, float[{}] c) => (float[] y) {{
      p = Conv(x, w)
      m = Mul(p, c)
      y = Add(c, m)
    }})",
                                       shape),
                                  {"w", "c"});
  check_rewrite(model, {fold_channel_affine}, ops);
}

TEST_CASE("nothing folds into a product whose own result is needed, and a shared weight stays as it was") {
  const std::string start =
      "g (float[1,2,3,3] x, float[3,2,1,1] w, float[1] c) => (float[] y, float[] p) { p = Conv(x, w) ";
  CHECK(refusal(parse_graph(start + "y = Mul(p, c) }", {"w", "c"}), fold_channel_affine) ==
        "the layer's own result is needed too");
  check_rewrite(parse_graph(start + "q = Conv(x, w)  y = Mul(q, c) }", {"w", "c"}), {fold_channel_affine}, "Conv Conv");
}

TEST_CASE("a Pad of zeros folds into the Conv's own padding") {
  check_rewrite(padded_conv("0,0,1,2,0,0,0,3", "Pad(x, p)", "<pads = [1,0,0,1]>"), {fold_pad_into_conv}, "Conv");
  check_rewrite(padded_conv("0,0,1,1,0,0,1,1", "Pad(x, p)", R"(<auto_pad = "VALID">)"), {fold_pad_into_conv}, "Conv");
}

TEST_CASE("any other Pad stays") {
  const std::string pads = "0,0,1,1,0,0,1,1";
  CHECK(refusal(padded_conv(pads, "Pad(x, p, one)"), fold_pad_into_conv) == "the padding is not zeros");
  CHECK(refusal(padded_conv(pads, R"(Pad <mode = "edge"> (x, p))"), fold_pad_into_conv) == "the padding is not zeros");
  CHECK(refusal(padded_conv("0,0,-1,0,0,0,0,0", "Pad(x, p)"), fold_pad_into_conv) ==
        "the Pad crops, or pads the batch or channels");
  CHECK(refusal(padded_conv(pads, "Pad(x, p)", R"(<auto_pad = "SAME_UPPER">)"), fold_pad_into_conv) ==
        "the convolution computes its own padding");
}

TEST_CASE("MatMul and Add become Gemm for a matrix only") {
  const auto graph = [](const std::string& input) {
    return parse_graph(
        text("g (float[{}] x, float[3,4] w, float[1,4] b) => (float[] y) {{ p = MatMul(x, w)  y = Add(b, p) }}", input),
        {"w", "b"});
  };
  check_rewrite(graph("N,3"), {fold_bias_into_gemm, normalize_gemm}, "Gemm");
  CHECK(refusal(graph("2,5,3"), fold_bias_into_gemm) == "the input is not known to be a matrix");
}

TEST_CASE("Gemm loses its factors, and keeps only a vector as its bias") {
  const auto [addend, ops] = GENERATE(table<std::string, std::string>(
      {{"4", "Gemm"}, {"1", "Gemm"}, {"2,4", "Gemm Mul Add"}, {"2,1", "Gemm Mul Add"}}));
  const Model model = parse_graph(text(R"(
    g (float[3,2] x, float[3,4] w, float[{}] c) => (float[] y) {{ y = Gemm <alpha = 0.5, beta = 3.0, transA = 1> (x, w, c) }})",
                                       addend),
                                  {"w", "c"});
  check_rewrite(model, {normalize_gemm}, ops);
  CHECK(first_node(rewritten(model, {normalize_gemm}), "Gemm").spec().attributes.size() == 1);
}

TEST_CASE("only a mean over all spatial axes becomes a pool") {
  const auto [axes, keep, ops] = GENERATE(table<std::string, int, std::string>(
      {{"2,3", 1, "GlobalAveragePool"}, {"-1,-2", 0, "GlobalAveragePool Flatten"}, {"1,2", 1, "ReduceMean"}}));
  const Model model = parse_graph(
      text("g (float[2,3,4,5] x) => (float[] y) <int64[2] a = {{{}}}> {{ y = ReduceMean <keepdims = {}> (x, a) }}",
           axes, keep));
  check_rewrite(model, {spatial_mean_to_pool}, ops);
}

TEST_CASE("Dropout stays while it trains") {
  const auto graph = [](int training) {
    return parse_graph(text(
        "g (float[2] x) => (float[2] y) <float r = {{0.5}}, bool t = {{{}}}> {{ d = Dropout(x, r, t)  y = Neg(d) }}",
        training));
  };
  CHECK(ops_of(rewritten(graph(0), {drop_no_op})) == "Neg");
  CHECK(ops_of(rewritten(graph(1), {drop_no_op})) == "Dropout Neg");
}

}  // namespace qfuse::ir
