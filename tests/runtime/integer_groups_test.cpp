#include "runtime/integer_groups.h"

#include "core/convert.h"
#include "kernels/isa.h"
#include "qdq/fusion.h"
#include "runtime/executor.h"
#include "runtime/fold_constants.h"
#include "runtime/lowering.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::runtime {

using namespace testing;

namespace {

/// `body` computes r from a, between a DQ and a Q. The float inputs in `weights` are named w and b.
struct Group {
  std::string shape;
  std::string body;
  std::string weights;
  std::string constants;
  float output_scale = 0.043F;

  ir::Model model(std::string_view from = "uint8", std::string_view to = "uint8") const {
    std::vector<std::string> names;
    for (const std::string name : {"w", "b"}) {
      if (weights.find("] " + name) != std::string::npos) names.push_back(name);
    }
    ir::Model result = parse_graph(text(R"(
      g ({0}[{2}] x {3}) => ({1}[] y)
          <float s = {{0.031}}, {0} z = {{{7}}}, float t = {{{6}}}, {1} u = {{{8}}} {4}> {{
        a = DequantizeLinear(x, s, z)
        {5}
        y = QuantizeLinear(r, t, u)
      }})",
                                        from, to, shape, weights, constants, body, output_scale,
                                        from == "int8" ? -9 : 120, to == "int8" ? -20 : 101),
                                   names, 21);
    tidy(result);
    return result;
  }
};

/// For each pair of types: the ops, the distance from the literal run, and equal bits wherever it runs.
void check_group(const Group& group, const std::string& ops, double steps) {
  for (const auto& [from, to] : {std::pair{"uint8", "uint8"}, {"int8", "int8"}, {"int8", "uint8"}}) {
    INFO(text("{} to {}: {}", from, to, group.body));
    const ir::Model model = group.model(from, to);
    CHECK(ops_of(testing::lowered(model)) == ops);
    const Sample sample = random_sample(model), scalar = run_executor(model, sample, "scalar");
    CHECK(distance(run_literally(model, sample), scalar) <= steps);
    for (const kernels::Isa& isa : kernels::supported_isas()) {
      CHECK(distance(run_executor(model, sample, std::string(isa.name), 3), scalar) == 0);
    }
  }
}

constexpr char kTransposed[] = "Transpose QLinearConvTranspose Transpose";

Group conv_transpose(const std::string& shape, const std::string& weights, const std::string& body,
                     const std::string& params = "float ws = {0.007}, int8 wz = {0}") {
  return {shape, "q = QuantizeLinear <axis = 1> (w, ws, wz)  v = DequantizeLinear <axis = 1> (q, ws, wz)  " + body,
          weights, ", " + params, 0.11F};
}

}  // namespace

TEST_CASE("a quantized ConvTranspose runs on integers") {
  check_group(conv_transpose("2,5,9", ", float[5,3,4] w", "r = ConvTranspose <strides = [3], pads = [1,2]> (a, v)"),
              kTransposed, 1);
  check_group(conv_transpose("2,8,40,41", ", float[8,3,3,2] w, float[6] b",
                             "c = ConvTranspose <group = 2, strides = [2,2], dilations = [1,2], "
                             "output_padding = [1,0]> (a, v, b)  r = Relu(c)",
                             "float[3] ws = {0.007, 0.004, 0.01}, uint8[3] wz = {128, 100, 141}"),
              kTransposed, 1);
  check_group(conv_transpose("1,3,2,3,4", ", float[3,1,2,2,2] w",
                             "d = DequantizeLinear(i, is)  r = ConvTranspose <group = 3> (a, v, d)",
                             "float ws = {0.007}, int8 wz = {3}, int32[3] i = {900, -4000, 7}, float is = {0.000217}"),
              kTransposed, 1);
}

TEST_CASE("an integer ConvTranspose counts as integer work") {
  const ir::Model model = conv_transpose("2,5,9", ", float[5,3,4] w", "r = ConvTranspose(a, v)").model();
  Executor executor(model, {});
  executor.run({{random_sample(model).at("x")}});
  CHECK(executor.resources().work.integer == std::int64_t{2} * 5 * 9 * 3 * 4);
  CHECK(executor.resources().work.floating == 0);
}

TEST_CASE("a quantized Softmax runs on integers") {
  check_group({.shape = "40,1500", .body = "r = Softmax(a)", .output_scale = 0.0001F}, "QLinearSoftmax", 1);
  check_group({.shape = "2,7,5,3", .body = "r = Softmax <axis = 1> (a)", .output_scale = 0.004F}, "QLinearSoftmax", 1);
  check_group({.shape = "3,0", .body = "r = Softmax(a)"}, "QLinearSoftmax", 0);
}

TEST_CASE("quantized normalizations run on integers") {
  check_group({"2,20,1100", "r = LayerNormalization(a, w, b)", ", float[1100] w, float[1100] b", "", 0.01F},
              "QLinearLayerNormalization", 1);
  check_group({"2,3,4,5",
               "q = QuantizeLinear(w, s, z)  v = DequantizeLinear(q, s, z)  "
               "r = LayerNormalization <axis = 2, epsilon = 0.5> (a, v)",
               ", float[5] w", "", 0.01F},
              "QLinearLayerNormalization", 1);
  check_group({"2,3,260,260", "r = InstanceNormalization(a, w, b)", ", float[3] w, float[3] b", "", 0.01F},
              "QLinearInstanceNormalization", 1);
}

TEST_CASE("a quantized GroupNormalization runs on integers") {
  const std::string weights = ", float[6] w, float[6] b";
  const Group group{"2,6,700", "r = GroupNormalization <num_groups = 2> (a, w, b)", weights, "", 0.01F};
  const Group spelled_out{"2,6,700", R"(
      f = Reshape(a, grouped)  n = LayerNormalization(f, one)  m = Reshape(n, whole)
      gain = Unsqueeze(w, last)  shift = Unsqueeze(b, last)  p = Mul(m, gain)  r = Add(p, shift))",
                          weights,
                          ", int64[3] grouped = {2, 2, 2100}, int64[3] whole = {2, 6, 700}, int64[1] last = {1}, "
                          "float[1] one = {1}",
                          0.01F};
  CHECK(ops_of(testing::lowered(group.model())) == "QLinearGroupNormalization");
  CHECK(distance(testing::lowered(group.model()), spelled_out.model()) <= 1);
}

TEST_CASE("a quantized linear Resize runs on integers") {
  for (const char* mapping : {"half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"}) {
    const std::string resize = text(R"(r = Resize <mode = "linear", coordinate_transformation_mode = "{}">)", mapping);
    check_group({"2,5,33,40", resize + "(a, , k)", "", ", float[4] k = {1, 1, 2, 1.5}"}, "QLinearResize", 1);
    check_group({"2,4,5,6,3", resize + "(a, , , k)", "", ", int64[5] k = {2, 7, 1, 11, 3}"}, "QLinearResize", 1);
  }
}

TEST_CASE("a linear Resize stays channels-last, and a Softmax does not") {
  const std::string pool = R"(
      p = MaxPool <kernel_shape = [2,2]> (a)  pq = QuantizeLinear(p, s, z)  d = DequantizeLinear(pq, s, z)  )";
  check_group({"2,5,7,6", pool + R"(r = Resize <mode = "linear", axes = [3,2]> (d, , k))", "", ", float[2] k = {2, 3}"},
              "Transpose MaxPool QLinearResize Transpose", 1);
  check_group({"2,5,7,6", pool + "r = Softmax(d)", "", "", 0.004F}, "Transpose MaxPool Transpose QLinearSoftmax", 1);
}

TEST_CASE("a Transpose of three axes stops at an op with another input") {
  check_group({"2,5,5",
               "p = Transpose <perm = [0,2,1]> (a)  q = QuantizeLinear(p, s, z)  d = DequantizeLinear(q, s, z)  "
               "r = Sub(a, d)"},
              "DequantizeLinear Transpose Chain", 0);
}

TEST_CASE("a quantized Pad runs on the bytes") {
  const std::string constants = ", int64[4] k = {1, -1, 0, 3}, float fill = {0.7}";
  check_group({"4,5", "r = Pad(a, k)", "", constants}, "Table Pad", 0);
  check_group({"4,5", R"(r = Pad <mode = "reflect"> (a, k))", "", constants}, "Table Pad", 0);
  check_group({"4,5", "p = Pad(a, k, fill)  q = QuantizeLinear(p, s, z)  d = DequantizeLinear(q, s, z)  r = Neg(d)", "",
               constants},
              "Pad Table", 0);
}

TEST_CASE("SiLU is one table") {
  check_group({"4,500", "g = Sigmoid(a)  r = Mul(a, g)"}, "Table", 0);
  check_group({"4,500", "d = DequantizeLinear(x, s, z)  g = HardSigmoid(d)  r = Mul(g, a)"}, "Table", 0);
  const Group other_scale{"4,500", "d = DequantizeLinear(x, t, z)  g = Sigmoid(d)  r = Mul(a, g)"};
  CHECK(ops_of(testing::lowered(other_scale.model())).ends_with("Chain"));
}

TEST_CASE("a MaxPool with indices runs on the bytes between equal parameters") {
  const auto model = [](const char* output_scale) {
    return parse_graph(text(R"(
      g (uint8[1,2,4,4] x) => (uint8[] y, int64[] j) <float s = {{0.5}}, float t = {{0.25}}> {{
        a = DequantizeLinear(x, s)
        r, i = MaxPool <kernel_shape = [2,2]> (a)
        j = Neg(i)
        y = QuantizeLinear(r, {})
      }})",
                            output_scale));
  };
  CHECK(ops_of(testing::lowered(model("s"))) == "MaxPool Neg");
  CHECK(refusal(model("t"), qdq::fuse_group) == "its output is not quantized with its input's parameters");
}

TEST_CASE("groups that the integer ops cannot express are left in float") {
  const auto reason = [](const Group& group) { return refusal(group.model(), fuse_private_group); };
  CHECK(reason({"1,1,4,4", R"(r = Resize <mode = "cubic"> (a, , k))", "", ", float[4] k = {1, 1, 2, 2}"}) ==
        "it is no plain linear interpolation");
  CHECK(reason({"2,3", "r = LayerNormalization(a, gain)", ", float[3] gain"}) == "its scale or bias is not constant");
  CHECK(reason({"2,3", "r = Pad(a, k, fill)", ", float fill", ", int64[4] k = {1, 1, 1, 1}"}) ==
        "its fill value is not constant");
  CHECK(reason({"1,2,3", "v = DequantizeLinear <axis = 0> (q, qs)  r = ConvTranspose(a, v)", "",
                ", int8[2,2,1] q = {1, 2, 3, 4}, float[2] qs = {1, 2}"}) ==
        "the weight's scales do not follow its output channels");
}

}  // namespace qfuse::runtime
