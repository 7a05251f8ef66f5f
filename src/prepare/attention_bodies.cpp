#include "prepare/attention_bodies.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "io/onnx_file.h"
#include "ir/copy.h"
#include "ir/queries.h"

namespace qfuse::prepare {
namespace {

/// A graph in ONNX's text syntax, whose inputs and outputs stand for a node's. Heads are [batch, head, token, size].
class Body {
 public:
  explicit Body(const ir::Node& node) : node_(node) {}

  const ir::Node& node() const { return node_; }

  /// Whether the node has that input, which then goes by `name`.
  bool takes(std::size_t index, const char* name) {
    const ir::Value* value = node_.input(index);
    if (!value) return false;
    declared_inputs_.push_back(text("{}[] {}", declared_type(*value), name));
    inputs_.push_back(value);
    return true;
  }

  void needs(std::size_t index, const char* name) {
    if (!takes(index, name)) fail_unsupported("it lacks input {}", index);
  }

  void gives(std::size_t index, const char* name) {
    if (!node_.output(index)) return;
    declared_outputs_.push_back(text("float[] {}", name));
    outputs_.push_back(node_.output(index));
  }

  /// Any other attribute must be zero, which is what switches a feature off.
  void expect_only(std::size_t inputs, std::size_t outputs, std::initializer_list<std::string_view> attributes) const {
    for (std::size_t index = inputs; index < node_.inputs().size(); ++index) {
      if (node_.input(index)) fail_unsupported("input {} is not supported", index);
    }
    for (std::size_t index = outputs; index < node_.outputs().size(); ++index) {
      if (ir::is_used(node_.output(index))) fail_unsupported("output {} is not supported", index);
    }
    for (const auto& [name, value] : node_.spec().attributes) {
      const auto* number = std::get_if<std::int64_t>(&value);
      if (std::ranges::count(attributes, name) == 0 && !(number && *number == 0))
        fail_unsupported("the attribute {} is not supported", name);
    }
  }

  std::int64_t count(const char* attribute) const {
    const std::int64_t value = node_.integer(attribute, 0);
    if (value < 1) fail_input("{}: expected 1 or more, found {}", attribute, value);
    return value;
  }

  template <class... Values>
  void add(fmt::format_string<Values...> nodes, Values&&... values) {
    nodes_ += text(nodes, std::forward<Values>(values)...) + '\n';
  }

  /// In the type of the node's first input.
  void number(std::string_view name, float value) {
    add("{0}_wide = Constant <value_float = {1:.9e}> ()  {0} = CastLike({0}_wide, x)", name, value);
  }

  void list(std::string_view name, const Shape& values) {
    add("{} = Constant <value_ints = [{}]> ()", name, listed(values));
  }

  void split_heads(std::string_view heads, std::string_view tokens, std::int64_t count) {
    list(text("{}_shape", heads), {0, 0, count, -1});
    add("{0}_cut = Reshape({1}, {0}_shape)  {0} = Transpose <perm = [0, 2, 1, 3]> ({0}_cut)", heads, tokens);
  }

  void join_heads(std::string_view tokens, std::string_view heads) {
    list(text("{}_shape", tokens), {0, 0, -1});
    add("{0}_cut = Transpose <perm = [0, 2, 1, 3]> ({1})  {0} = Reshape({0}_cut, {0}_shape)", tokens, heads);
  }

  /// The length of an axis, and the indexes along it as `name_range`.
  void measure(std::string_view name, std::string_view value, int axis) {
    add("{0}_list = Shape <start = {2}, end = {3}> ({1})  {0} = Squeeze({0}_list)  {0}_range = Range(zero, {0}, one)",
        name, value, axis, axis + 1);
  }

  /// Bodies of equal text are parsed once.
  void replace_node(ir::Model& model, std::map<std::string, ir::Model>& parsed) const {
    const std::string graph = text(
        R"(<ir_version: 8, opset_import: ["" : 17]> body ({}) => ({}) <int64 zero = {{0}}, int64 one = {{1}},
        int64[1] at0 = {{0}}, int64[1] at1 = {{1}}, int64[1] at2 = {{2}}, int64[1] last = {{-1}}, int64[1] all = {{{}}}> {{ {} }})",
        listed(declared_inputs_), listed(declared_outputs_), INT32_MAX, nodes_);
    auto body = parsed.find(graph);
    if (body == parsed.end()) body = parsed.emplace(graph, io::parse_model(graph)).first;
    ir::inline_graph(body->second.graph(), model, node_, inputs_, outputs_);
    model.remove(node_);
  }

 private:
  static std::string_view declared_type(const ir::Value& value) {
    const ElementType type = value.type.element;
    return type == ElementType::undefined || type == ElementType::float32 ? "float" : name_of(type);
  }

  const ir::Node& node_;
  std::vector<std::string> declared_inputs_, declared_outputs_;
  ir::Values inputs_, outputs_;
  std::string nodes_;
};

/// Takes the angles of `positions`, which is [batch, token], from the tables.
void look_up_angles(Body& body) {
  body.add("cos_rows = Gather(cos_table, positions)  cos = Unsqueeze(cos_rows, at1)");
  body.add("sin_rows = Gather(sin_table, positions)  sin = Unsqueeze(sin_rows, at1)");
  body.add("half = Shape <start = 1> (cos_table)  turned = Mul(half, at2)");
}

/// Turns pairs of a head's first numbers. The rest stay.
void rotate(Body& body, std::string_view result, std::string_view heads, bool is_interleaved) {
  if (is_interleaved) {
    body.add("{0}_a = Slice({1}, at0, turned, last, at2)  {0}_b = Slice({1}, at1, turned, last, at2)", result, heads);
  } else {
    body.add("{0}_a = Slice({1}, at0, half, last)  {0}_b = Slice({1}, half, turned, last)", result, heads);
  }
  body.add("{0}_ac = Mul({0}_a, cos)  {0}_bs = Mul({0}_b, sin)  {0}_c = Sub({0}_ac, {0}_bs)", result);
  body.add("{0}_bc = Mul({0}_b, cos)  {0}_as = Mul({0}_a, sin)  {0}_d = Add({0}_bc, {0}_as)", result);
  body.add("{0}_rest = Slice({1}, turned, all, last)", result, heads);
  if (!is_interleaved) return body.add("{0} = Concat <axis = -1> ({0}_c, {0}_d, {0}_rest)", result);
  body.list(text("{}_flat", result), {0, 0, 0, -1});
  body.add(
      "{0}_e = Unsqueeze({0}_c, last)  {0}_f = Unsqueeze({0}_d, last)  {0}_pairs = Concat <axis = -1> ({0}_e, {0}_f)",
      result);
  body.add("{0}_front = Reshape({0}_pairs, {0}_flat)  {0} = Concat <axis = -1> ({0}_front, {0}_rest)", result);
}

/// Adds `filter` to the mask so far, where `is_seen` is false. Returns the new mask.
std::string hide(Body& body, const std::string& mask, std::string_view is_seen, float filter) {
  body.number(text("{}_yes", is_seen), 0);
  body.number(text("{}_no", is_seen), filter);
  // Two masks must not add up to infinity.
  body.add("{0}_mask = Where({0}, {1}, {0}_no)", is_seen, mask.empty() ? text("{}_yes", is_seen) : mask);
  return text("{}_mask", is_seen);
}

/// y from the heads of `queries`, `keys` and `values`.
void attend(Body& body, const std::string& mask, float softcap = 0) {
  if (const float scale = body.node().attribute("scale", 0.0F); scale != 0) {
    body.number("scale", scale);
  } else {
    body.add(
        "size = Shape <start = 3> (queries)  real = CastLike(size, x)  root = Sqrt(real)  scale = Reciprocal(root)");
  }
  body.add(
      "scaled = Mul(queries, scale)  columns = Transpose <perm = [0, 1, 3, 2]> (keys)  scores = MatMul(scaled, "
      "columns)");
  std::string scores = "scores";
  if (softcap > 0) {
    body.number("cap", softcap);
    body.add("share = Div(scores, cap)  bent = Tanh(share)  {} = Mul(bent, cap)", scores = "capped");
  }
  if (!mask.empty()) body.add("masked = Add({}, {})", std::exchange(scores, "masked"), mask);
  body.add("weights = Softmax({})  mixed = MatMul(weights, values)", scores);
  body.join_heads("y", "mixed");
  body.gives(0, "y");
}

constexpr float kLowest = -65504;  // which float16 holds too

void multi_head_attention(Body& body) {
  enum : std::size_t { kQuery, kKey, kValue, kBias, kPadding, kScoreBias, kPastKey, kPastValue, kInputs };
  const ir::Node& node = body.node();
  body.expect_only(kInputs, 3, {"num_heads", "scale", "mask_filter_value", "unidirectional"});
  body.needs(kQuery, "x");
  body.needs(kKey, "k");
  body.needs(kValue, "v");
  const bool has_bias = body.takes(kBias, "bias"), has_past = body.takes(kPastKey, "keys_past");
  if (has_past) body.needs(kPastValue, "values_past");
  const bool are_heads = node.input(kKey)->rank() == 4;  // an encoder's, kept from the first step

  body.add("x_end = Shape <start = 2> (x)  k_end = Mul(x_end, at2)");
  const auto heads_of = [&](std::string_view heads, std::string_view input, std::string_view begin,
                            std::string_view end) {
    if (are_heads && input != "x") return body.add("{} = Identity({})", heads, input);
    if (has_bias) body.add("{0}_bias = Slice(bias, {1}, {2})  {0}_biased = Add({0}, {0}_bias)", input, begin, end);
    body.split_heads(heads, has_bias ? text("{}_biased", input) : std::string(input), body.count("num_heads"));
  };
  heads_of("queries", "x", "at0", "x_end");
  heads_of(has_past ? "keys_new" : "keys", "k", "x_end", "k_end");
  heads_of(has_past ? "values_new" : "values", "v", "k_end", "all");
  for (const char* cache : {"keys", "values"}) {
    if (has_past) body.add("{0} = Concat <axis = 2> ({0}_past, {0}_new)", cache);
  }

  body.measure("length", "queries", 2);
  body.measure("total", "keys", 2);
  std::string mask;
  const float filter = node.attribute("mask_filter_value", -10000.0F);
  if (body.takes(kPadding, "padding")) {
    const std::size_t rank = node.input(kPadding)->rank().value_or(0);
    if (rank < 1 || rank > 3) fail_unsupported("its mask must be known to have 1 to 3 axes");
    body.list("spread", rank == 1 ? Shape{1, 2, 3} : rank == 2 ? Shape{1, 2} : Shape{1});
    body.add("wide = Cast <to = 7> (padding)  limit = Unsqueeze(wide, spread)");
    body.add("is_token = Less({}, limit)", rank == 1 ? "total_range" : "zero");  // lengths, or flags
    mask = hide(body, mask, "is_token", filter);
  }
  if (node.integer("unidirectional", 0) != 0) {
    body.add("before = Sub(total, length)  own = Add(length_range, before)  places = Unsqueeze(own, at1)");
    body.add("is_earlier = LessOrEqual(total_range, places)");
    mask = hide(body, mask, "is_earlier", std::min(filter, kLowest));
  }
  if (body.takes(kScoreBias, "score_bias")) {
    if (!mask.empty()) body.add("both = Add({}, score_bias)", mask);
    mask = mask.empty() ? "score_bias" : "both";
  }
  attend(body, mask);
  body.gives(1, "keys");
  body.gives(2, "values");
}

/// Each row's new tokens go right after its own past, which may be shorter than the buffer that holds it.
void append_to_cache(Body& body, const char* cache, bool has_past) {
  if (!has_past) return body.add("{0}_present = Identity({0}_new)", cache);
  body.add("{0}_all = Concat <axis = 2> ({0}_past, {0}_new)", cache);
  body.add("{0}_front = Shape <end = 2> ({0}_new)  {0}_size = Shape <start = 3> ({0}_new)", cache);
  body.add("{0}_shape = Concat <axis = 0> ({0}_front, room_list, {0}_size)  {0}_sources = Expand(sources, {0}_shape)",
           cache);
  body.add("{0}_moved = GatherElements <axis = 2> ({0}_all, {0}_sources)  {0}_present = Mul({0}_moved, filled)", cache);
}

void group_query_attention(Body& body) {
  enum : std::size_t {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPlaces,
    kTotal,
    kCos,
    kSin,
    kPositions,
    kInputs
  };
  const ir::Node& node = body.node();
  body.expect_only(kInputs, 3,
                   {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary",
                    "rotary_interleaved", "smooth_softmax"});
  if (node.integer("smooth_softmax", 0) == 1) fail_unsupported("smooth_softmax is not supported");
  const std::int64_t heads = body.count("num_heads"), shared = body.count("kv_num_heads");
  if (heads % shared != 0) fail_input("kv_num_heads must divide num_heads");

  body.needs(kQuery, "x");
  if (body.takes(kKey, "k")) {
    body.needs(kValue, "v");
    body.split_heads("q_heads", "x", heads);
    body.split_heads("k_heads", "k", shared);
    body.split_heads("values_new", "v", shared);
  } else {
    body.split_heads("packed", "x", heads + 2 * shared);
    body.list("parts", {heads, shared, shared});
    body.add("q_heads, k_heads, values_new = Split <axis = 1> (packed, parts)");
  }

  // In a first prompt no row has a past, and a shorter one is padded at its end.
  body.needs(kLastPlaces, "last_places");
  body.needs(kTotal, "total_given");
  body.measure("length", "x", 1);
  body.list("column", {-1, 1});
  body.add("total_wide = Cast <to = 7> (total_given)  total = Squeeze(total_wide)  is_first = Equal(total, length)");
  body.add(
      "last_wide = Cast <to = 7> (last_places)  last_place = Reshape(last_wide, column)  ends = Add(last_place, one)");
  body.add("older = Sub(ends, length)  starts = Where(is_first, zero, older)  places = Add(starts, length_range)");

  if (node.integer("do_rotary", 0) != 0) {
    body.needs(kCos, "cos_table");
    body.needs(kSin, "sin_table");
    if (!body.takes(kPositions, "positions")) body.add("positions = Identity(places)");
    look_up_angles(body);
    rotate(body, "queries", "q_heads", node.integer("rotary_interleaved", 0) != 0);
    rotate(body, "keys_new", "k_heads", node.integer("rotary_interleaved", 0) != 0);
  } else {
    body.add("queries = Identity(q_heads)  keys_new = Identity(k_heads)");
  }

  const bool has_past = body.takes(kPastKey, "keys_past");
  if (has_past) {
    body.needs(kPastValue, "values_past");
    body.measure("stored", "keys_past", 2);
    body.list("around", {1, 3});
    body.add("room = Max(stored, total)  room_list = Unsqueeze(room, at0)  slots = Range(zero, room, one)");
    body.add("is_old = Less(slots, starts)  offsets = Sub(slots, starts)  is_filled = Less(offsets, length)");
    body.add(
        "fresh = Add(offsets, stored)  chosen = Where(is_old, slots, fresh)  safe = Where(is_filled, chosen, zero)");
    body.add("sources = Unsqueeze(safe, around)  flags = CastLike(is_filled, x)  filled = Unsqueeze(flags, around)");
  } else {
    body.add("slots = Identity(length_range)");
  }
  body.list("copies", {1, 1, heads / shared, 1, 1});
  for (const char* cache : {"keys", "values"}) {
    append_to_cache(body, cache, has_past);
    body.list(text("{}_heads", cache), {0, heads});
    body.add("{0}_tail = Shape <start = 2> ({0}_present)  {0}_wanted = Concat <axis = 0> ({0}_heads, {0}_tail)", cache);
    body.add(
        "{0}_one = Unsqueeze({0}_present, at2)  {0}_many = Expand({0}_one, copies)  {0} = Reshape({0}_many, "
        "{0}_wanted)",
        cache);
  }

  body.list("rows", {1, 3});
  body.add("own = Unsqueeze(places, rows)  age = Sub(own, slots)  is_earlier = GreaterOrEqual(age, zero)");
  std::string mask = hide(body, "", "is_earlier", kLowest);
  if (const std::int64_t window = node.integer("local_window_size", -1); window >= 0) {
    body.list("window", {window});
    body.add("is_near = Less(age, window)");
    mask = hide(body, mask, "is_near", kLowest);
  }
  attend(body, mask, node.attribute("softcap", 0.0F));
  body.gives(1, "keys_present");
  body.gives(2, "values_present");
}

void rotary_embedding(Body& body) {
  const ir::Node& node = body.node();
  body.expect_only(4, 1, {"interleaved", "num_heads", "rotary_embedding_dim", "scale"});
  if (node.attribute("scale", 1.0F) != 1) fail_unsupported("a scale is not supported");
  body.needs(0, "x");
  body.needs(1, "given");
  body.needs(2, "cos_table");
  body.needs(3, "sin_table");
  if (!node.input(0)->rank() || !node.input(1)->rank())
    fail_unsupported("the ranks of its input and its positions must be known");
  const bool are_heads = node.input(0)->rank() == 4, is_interleaved = node.integer("interleaved", 0) != 0;

  body.measure("length", "x", are_heads ? 2 : 1);
  if (node.input(1)->rank() == 2) {
    body.add("positions = Identity(given)");
  } else {  // only the first is given
    body.add("row = Add(given, length_range)  positions = Unsqueeze(row, at0)");
  }
  look_up_angles(body);
  if (are_heads) {
    rotate(body, "y", "x", is_interleaved);
  } else {
    if (node.integer("rotary_embedding_dim", 0) > 0) {
      body.split_heads("heads", "x", body.count("num_heads"));
    } else {
      body.add("shape = Concat <axis = 0> (at0, at0, last, turned)  cut = Reshape(x, shape)");
      body.add("heads = Transpose <perm = [0, 2, 1, 3]> (cut)");
    }
    rotate(body, "rotated", "heads", is_interleaved);
    body.join_heads("y", "rotated");
  }
  body.gives(0, "y");
}

}  // namespace

void write_out_attention(ir::Model& model, FunctionRef<bool(const ir::Node&)> stays) {
  const std::map<std::string_view, void (*)(Body&)> writers{{"MultiHeadAttention", multi_head_attention},
                                                            {"GroupQueryAttention", group_query_attention},
                                                            {"RotaryEmbedding", rotary_embedding}};
  const auto calls = ir::nodes_where(model.graph(), [&](const ir::Node& node) {
    return node.domain() == ir::kMicrosoft && writers.contains(node.op()) && !stays(node);
  });
  std::map<std::string, ir::Model> parsed;
  for (const ir::Node* node : calls) {
    ir::at_node(*node, [&] {
      Body body(*node);
      writers.at(node->op())(body);
      body.replace_node(model, parsed);
    });
  }
  if (!calls.empty()) model = model.clone();  // which leaves out the removed nodes, and nothing else
}

}  // namespace qfuse::prepare
