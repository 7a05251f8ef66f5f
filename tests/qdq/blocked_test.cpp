#include "qdq/blocked.h"

#include "calibrate/block_scales.h"
#include "calibrate/row_scales.h"
#include "core/identical.h"
#include "core/noise.h"
#include "core/strided.h"
#include "qdq/embeddings.h"
#include "qdq/export.h"
#include "qdq/matrix_product.h"
#include "qdq/stored_once.h"
#include "runtime/fold_constants.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::qdq {

using namespace testing;

namespace {

formats::BlockedWeight encoded(const Tensor& matrix, std::size_t axis, formats::BlockFormat format) {
  return calibrate::encode_blocks(kernels::Context(kernels::find_isa("auto")), matrix, axis, format);
}

/// A copy in which the constant has other values.
ir::Model with_constant(const ir::Model& model, const std::string& name, const Tensor& tensor) {
  ir::Model copy = model.clone();
  copy.make_constant(*copy.find_value(name), tensor);
  return copy;
}

ir::Model without_input_rounding(const ir::Model& model) {
  ir::Model copy = model.clone();
  const ir::Node& product = first_node(copy, "MatMulNBits");
  ir::Attributes attributes = product.spec().attributes;
  attributes["accuracy_level"] = std::int64_t{0};
  copy.set_attributes(product, attributes);
  return copy;
}

/// `weights` has a row per output.
double worst_rounding_error(const Tensor& input, const Tensor& weights) {
  double peak = 0;
  for (const float value : input.values<float>()) peak = std::max<double>(peak, std::abs(value));
  std::vector<double> magnitudes(weights.shape()[0]);
  for (std::size_t i = 0; i < weights.size(); ++i)
    magnitudes[i / weights.shape()[1]] += std::abs(weights.values<float>()[i]);
  return peak / 254 * std::ranges::max(magnitudes);
}

std::size_t constant_bytes(const ir::Model& model) {
  std::size_t bytes = 0;
  for (const ir::Value* constant : constants_in(model.graph())) bytes += constant->constant()->byte_size();
  return bytes;
}

/// `body` computes y from the table e, with ids i.
ir::Model with_table(const std::string& body, const std::string& shape = "100,48") {
  ir::Model model = parse_graph(text(R"(
    g (int64[2,2] i, float[{}] e) => (float[] y) <int64[1] from = {{3}}, int64[1] to = {{7}}, int64[1] one = {{1}}> {{ {} }})",
                                     shape, body),
                                {"e"}, 21);
  model.prune();
  return model;
}

double distance_on_ids(const ir::Model& left, const ir::Model& right) {
  const Sample ids{{"i", Tensor::of<std::int64_t>({2, 2}, {0, 99, -2, 17})}};
  return distance(run_literally(left, ids), run_literally(right, ids));
}

constexpr std::size_t kSmall = 1000;

}  // namespace

TEST_CASE("a blocked DQ's integers are the weight's codes, in a matrix of any size") {
  const formats::BlockFormat format{GENERATE(2, 4, 8), 32, GENERATE(true, false)};
  const std::size_t axis = GENERATE(0, 1);
  CAPTURE(format.bits, format.zero_points, axis);
  constexpr std::int64_t kChannels = 259, kDepth = 301;
  formats::BlockedWeight weight(kChannels, kDepth, format);
  for (std::int64_t i = 0; i < kChannels * kDepth; ++i)
    weight.set_code(i / kDepth, i % kDepth, static_cast<std::int32_t>(scrambled(1, i) % (format.last_code() + 1)));
  const int bits = std::max(format.bits, 4);
  const Tensor integers = blocked_operands(weight, axis, bits).integers;
  const std::int32_t offset = format.zero_points ? 0 : format.middle_code();
  std::int64_t wrong = 0;
  for (std::int64_t channel = 0; channel < kChannels; ++channel) {
    for (std::int64_t row = 0; row < kDepth; ++row) {
      const std::int64_t at = axis == 0 ? channel * kDepth + row : row * kChannels + channel;
      const std::int32_t expected = (weight.code(channel, row) - offset) & ((1 << bits) - 1);
      wrong += formats::BlockedWeight::field(integers.bytes(), at, bits) == expected ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("every form of a blocked weight computes the product of its rounded values") {
  const auto [op, shape, call] = GENERATE(table<std::string, std::string, std::string>({
      {"MatMul", "71,5", "MatMul(x, w)"},
      {"Gemm", "71,5", "Gemm(x, w, b)"},
      {"Gemm", "5,71", "Gemm <transB = 1> (x, w, c)"},
  }));
  const formats::BlockFormat format{GENERATE(4, 8), GENERATE(16, 32), GENERATE(true, false)};
  CAPTURE(call, format.bits, format.block_size, format.zero_points);
  const ir::Model original = parse_graph(
      text("g (float[3,71] x, float[{}] w, float[5] b, float[3,5] c) => (float[3,5] y) {{ y = {} }}", shape, call),
      {"w", "b", "c"}, 21);
  const std::size_t axis = channel_axis(first_node(original, op));
  const formats::BlockedWeight weight = encoded(*original.find_value("w")->constant(), axis, format);
  const ir::Model expected =
      with_constant(original, "w", axis == 0 ? weight.dequantized() : transposed(weight.dequantized(), {1, 0}));

  ir::Model blocked = original.clone();
  insert_blocked(blocked, first_node(blocked, op), weight);
  const ir::Model packed = rewritten(blocked, {pack_weight});
  CHECK(ops_of(blocked) == "DequantizeLinear " + op);
  CHECK(distance(expected, blocked) < 1e-5);
  CHECK(distance(expected, without_input_rounding(packed)) < 1e-5);
  // As written, it lets the input be rounded to 8 bits: an error of at most half a step for each weight.
  const double rounding_error = distance(expected, packed);
  CHECK(rounding_error > 0);
  CHECK(rounding_error < worst_rounding_error(random_sample(expected).at("x"), weight.dequantized()));

  const ir::Model unpacked = rewritten(packed, {unpack_weight}), repacked = rewritten(unpacked, {pack_weight});
  CHECK(ops_of(packed).starts_with("MatMulNBits"));
  CHECK(are_identical(*first_node(repacked, "MatMulNBits").constant_input(1), weight.codes()));
  CHECK(ops_of(unpacked).starts_with("DequantizeLinear MatMul"));
  CHECK(distance(packed, repacked) < 1e-5);
  CHECK(distance(expected, unpacked) < 1e-5);
  CHECK(distance(expected, rewritten(blocked, {fake_quantize_constant})) < 1e-5);
}

TEST_CASE("blocks that MatMulNBits cannot hold stay behind their DQ") {
  const auto reason = [](const char* attributes) {
    return refusal(parse_graph(text(R"(
      g (float[3,2] x) => (float[3,2] y) <int8[2,2] q = {{1, 2, 3, 4}}, float[1,2] s = {{1, 2}}> {{
        w = DequantizeLinear <{}> (q, s)  y = MatMul(x, w)
      }})",
                                    attributes),
                               {}, 21),
                   pack_weight);
  };
  CHECK(reason("axis = 0, block_size = 2") == "its block size is not a power of two from 16 to 256");
  CHECK(reason("axis = 1, block_size = 16") == "its blocks run across the output channels");
  CHECK_FAILS(formats::BlockedWeight(4, 4, {.block_size = 24}), InputError, "blocks of 24");
}

TEST_CASE("a table's rows are taken before they are scaled") {
  const auto [shape, body, ops] = GENERATE(table<std::string, std::string, std::string>({
      {"100,48", "y = Gather(e, i)", "Gather Gather Cast Mul"},
      {"1,100,48", "y = Gather <axis = 1> (e, i)", "Gather Gather Cast Mul"},
      {"1,100,48", "y = Slice(e, from, to, one)", "Slice Slice Cast Mul"},
      {"1,100,48", "y = Add(e, e)", "DequantizeLinear DequantizeLinear Add"},
  }));
  CAPTURE(body);
  const ir::Model original = with_table(body, shape);
  ir::Model model = original.clone();
  const std::vector<Table> tables = find_tables(model.graph(), kSmall);
  REQUIRE(tables.size() == 1);
  insert_table(model, *tables[0].value, calibrate::encode_rows(tables[0].matrix(), calibrate::RowUse::gathered));
  model.compact();
  CHECK(ops_of(model) == ops);
  CHECK(constant_bytes(model) < constant_bytes(original) * 0.3);
  CHECK(distance_on_ids(original, model) < 0.012);
}

TEST_CASE("constants that are small, read by column, or needed as floats are no tables") {
  CHECK(find_tables(with_table("y = Gather(e, i)").graph()).empty());
  CHECK(find_tables(with_table("y = Gather <axis = 1> (e, i)").graph(), kSmall).empty());
  CHECK(find_tables(with_table("y = Gather(e, i)", "1000,4").graph(), kSmall).empty());
  CHECK(find_tables(with_table("g = Gather(e, i)  m = ReduceMax(e)  y = Add(g, m)").graph(), kSmall).empty());
}

TEST_CASE("a smoothed head's integers serve as its table, and are stored once") {
  const auto [op, head] = GENERATE(table<std::string, std::string>({
      {"MatMul", "t = Transpose(e)  y = MatMul(h, t)"},
      {"Gemm", "f = Flatten <axis = 2> (h)  y = Gemm <transB = 1> (f, e)"},
  }));
  ir::Model original = with_table("h = Gather(e, i) " + head);
  runtime::tidy(original);
  ir::Model model = original.clone();
  const std::vector<Table> tables = find_tables(model.graph(), kSmall);
  REQUIRE(tables.size() == 1);
  const ir::Node& product = first_node(model, op);
  REQUIRE(tables[0].heads == std::vector{&product});

  // The head's weight is doubled, so the table must halve it again.
  QuantizedConstant weight = calibrate::encode_rows(tables[0].matrix(), calibrate::RowUse::paired);
  for (float& scale : weight.params.scales) scale *= 2;
  if (op == "MatMul") weight.integers = transposed(weight.integers, {1, 0});
  insert_table(model, *tables[0].value, rows_of_head(product, weight), {.column_factors = std::vector(48, 0.5F)});
  for (float& scale : weight.params.scales) scale /= 2;
  ir::Patch patch;
  const ir::NodeSpec dequantize{
      .op = "DequantizeLinear",
      .inputs = {patch.constant("q", weight.integers), patch.constant("s", scale_tensor(weight.params))},
      .attributes = {{"axis", static_cast<std::int64_t>(channel_axis(product))}}};
  patch.set_input(product, 1, patch.compute("w", dequantize));
  std::move(patch).apply(model, product);
  ir::rewrite(model, {untranspose_weight});
  store_constants_once(model);
  CHECK(ops_of(model).starts_with("Transpose Gather"));
  CHECK(constant_bytes(model) < 100 * 48 * 1.25);
  CHECK(distance_on_ids(original, model) < 0.05);
}

TEST_CASE("a blocked table has a standard form with the same values") {
  const formats::BlockFormat format{GENERATE(4, 8), 16, GENERATE(true, false)};
  const ir::Model original = with_table("y = Gather(e, i)");
  ir::Model model = original.clone();
  const ir::Value& table = *model.find_value("e");
  CHECK(!takes_blocks(table, 32));
  REQUIRE(takes_blocks(table, 16));
  const formats::BlockedWeight rows = encoded(*table.constant(), 0, format);
  insert_table(model, table, rows);
  model.compact();
  CHECK(ops_of(model) == "GatherBlockQuantized");
  CHECK(distance_on_ids(with_constant(original, "e", rows.dequantized()), rewritten(model, {unpack_table})) == 0);
}

}  // namespace qfuse::qdq
