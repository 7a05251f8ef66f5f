#include "ir/opset_changes.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "ir/op_facts.h"
#include "ir/queries.h"

namespace qfuse::ir {
namespace {

constexpr char kMapping[] = "coordinate_transformation_mode";

/// A node on its way up. Nodes that are added around it must mean the same in every opset from 13 on.
struct Draft {
  /// Takes the attribute off the node.
  template <class T>
  std::optional<T> take(const std::string& name) {
    const T* found = find_attribute<T>(spec.attributes, name);
    std::optional<T> value = found ? std::optional(*found) : std::nullopt;
    spec.attributes.erase(name);
    return value;
  }

  void set_input(std::size_t index, const Value* value) {
    spec.inputs.resize(std::max(spec.inputs.size(), index + 1));
    spec.inputs[index] = value;
  }

  const Value* constant(const std::string& role, Tensor tensor) {
    return model.add_constant(node.op() + "_" + role, std::move(tensor));
  }

  const Value* compute(const std::string& op, Values inputs, Attributes attributes = {}) {
    const Value* result = model.add_value(node.display_name() + "_" + op);
    return model.insert_before(node, {op, std::move(inputs), {result}, std::move(attributes)}).output();
  }

  /// `value` with `count` axes of length 1 behind its own.
  const Value* with_trailing_axes(const Value* value, std::int64_t count) {
    Shape axes;
    for (std::int64_t axis = -count; axis < 0; ++axis) axes.push_back(axis);
    return axes.empty() ? value : compute("Unsqueeze", {value, constant("axes", vector_tensor(axes))});
  }

  std::int64_t rank_of_input(std::size_t index) const {
    const std::optional<std::size_t> rank = node.input(index)->rank();
    if (!rank) fail_unsupported("the rank of input {} would have to be known", index);
    return static_cast<std::int64_t>(*rank);
  }

  Model& model;
  const Node& node;
  NodeSpec spec = node.spec();
};

void move_operand(Draft& draft, const MovedOperand& moved) {
  const auto entry = draft.spec.attributes.extract(moved.attribute);
  if (!entry) return;
  Tensor tensor;
  if (const auto* number = std::get_if<float>(&entry.mapped())) {
    const ElementType type = draft.node.input(0)->type.element;
    tensor = converted(scalar_tensor(*number), is_floating(type) ? type : ElementType::float32);
  } else {
    const auto* list = std::get_if<Shape>(&entry.mapped());
    tensor = vector_tensor(list ? *list : Shape{std::get<std::int64_t>(entry.mapped())});
  }
  draft.set_input(moved.input, draft.constant(moved.attribute, std::move(tensor)));
}

void default_concat_axis(Draft& draft) { draft.spec.attributes.try_emplace("axis", std::int64_t{1}); }

/// The second operand could be lined up with any axis of the first, and not only with its last.
void align_operand(Draft& draft) {
  const std::optional<std::int64_t> axis = draft.take<std::int64_t>("axis");
  if (draft.take<std::int64_t>("broadcast").value_or(0) == 0 || !axis) return;
  const std::int64_t rank = draft.rank_of_input(0), own = draft.rank_of_input(1);
  const std::int64_t first = *axis < 0 ? *axis + rank : *axis;
  if (first < 0 || first + own > rank) fail_input("{} axes do not fit from axis {} of {}", own, *axis, rank);
  draft.set_input(1, draft.with_trailing_axes(draft.node.input(1), rank - first - own));
}

/// A vector of slopes had one for each channel.
void align_slopes(Draft& draft) {
  if (draft.rank_of_input(1) == 1)
    draft.set_input(1, draft.with_trailing_axes(draft.node.input(1), draft.rank_of_input(0) - 2));
}

void expect_inference(Draft& draft) {
  if (draft.take<std::int64_t>("is_test") == 0) fail_unsupported("it is in training mode");
}

void expect_spatial(Draft& draft) {
  if (draft.take<std::int64_t>("spatial") == 0) fail_unsupported("it has statistics for each pixel");
}

void drop_broadcast_flag(Draft& draft) { draft.spec.attributes.erase("broadcast"); }

void drop_sequence_flag(Draft& draft) { draft.spec.attributes.erase("output_sequence"); }

void refuse_batch_axis(Draft& /*draft*/) { fail_unsupported("it has a batch axis"); }

/// Upsample and the first Resize mapped pixels in one way. For the nearest one, ONNX Runtime rounds up where it
/// shrinks an axis, and down where it enlarges one.
void restate_resize(Draft& draft) {
  const Value* scales = draft.node.input(1);
  if (const auto height = draft.take<float>("height_scale")) {
    const float width = draft.take<float>("width_scale").value_or(1);
    scales = draft.constant("scales", vector_tensor<float>({1, 1, *height, width}));
  }
  if (const auto listed = draft.take<std::vector<float>>("scales"))
    scales = draft.constant("scales", vector_tensor(*listed));
  if (!scales) fail_input("it has no scales");
  const Tensor* stored = stored_tensor(*scales);
  const bool shrinks = stored && std::ranges::all_of(to_vector<float>(*stored), [](float each) { return each <= 1; });
  draft.spec.op = "Resize";
  draft.spec.inputs = {draft.node.input(0), nullptr, scales};
  draft.spec.attributes[kMapping] = std::string("asymmetric");
  draft.spec.attributes["nearest_mode"] = std::string(shrinks ? "ceil" : "floor");
  if (draft.node.attribute<std::string>("mode", "") == "bilinear")
    draft.spec.attributes["mode"] = std::string("linear");
}

void rename_scatter(Draft& draft) { draft.spec.op = "ScatterElements"; }

/// Softmax and its kin worked on all axes from theirs on, as if those were one.
void flatten_from_axis(Draft& draft) {
  const Value *input = draft.node.input(0), *output = draft.node.output();
  const std::int64_t axis = draft.node.integer("axis", 1);
  draft.spec.attributes["axis"] = std::int64_t{-1};
  if (axis == -1 || (axis >= 0 && input->rank() == axis + 1)) return;
  const Value* shape = draft.compute("Shape", {input});
  draft.spec.inputs = {draft.compute("Flatten", {input}, {{"axis", axis}})};
  draft.spec.outputs = {draft.model.add_value(output->name() + "_intermediate")};
  draft.model.insert_after(draft.node, {"Reshape", {draft.spec.outputs[0], shape}, {output}});
}

void keep_unshifted_regions(Draft& draft) { draft.spec.attributes[kMapping] = std::string("output_half_pixel"); }

void count_parts(Draft& draft) {
  if (draft.spec.inputs.size() < 2) draft.spec.attributes["num_outputs"] = std::int64_t{std::ssize(draft.spec.outputs)};
}

void move_signal_axis(Draft& draft) {
  draft.set_input(2, draft.constant("axis", scalar_tensor(draft.take<std::int64_t>("axis").value_or(1))));
}

void rename_sampling_mode(Draft& draft) {
  const auto mode = draft.node.attribute<std::string>("mode", "");
  if (mode == "bilinear" || mode == "bicubic") draft.spec.attributes["mode"] = mode.substr(2);
}

/// The scale and the bias had an element for each group, and now have one for each channel.
void spread_over_channels(Draft& draft) {
  const auto list = [&](const char* role, const Shape& values) { return draft.constant(role, vector_tensor(values)); };
  const Value* channels =
      draft.compute("Shape", {draft.node.input(0)}, {{"start", std::int64_t{1}}, {"end", std::int64_t{2}}});
  const Value* repeats = draft.compute("Div", {channels, list("groups", {draft.node.integer("num_groups", 0)})});
  for (const std::size_t index : {1, 2}) {
    const Value* rows = draft.compute("Expand", {draft.with_trailing_axes(draft.node.input(index), 1), repeats});
    draft.set_input(index, draft.compute("Reshape", {rows, list("shape", {-1})}));
  }
}

struct Change {
  std::string_view op;
  std::int64_t since;
  void (*apply)(Draft&);
};

/// They follow the moves of kMovedOperands.
constexpr Change kChanges[] = {
    {"Concat", 4, default_concat_axis},
    {"Add", 7, align_operand},
    {"And", 7, align_operand},
    {"Div", 7, align_operand},
    {"Equal", 7, align_operand},
    {"Greater", 7, align_operand},
    {"Less", 7, align_operand},
    {"Mul", 7, align_operand},
    {"Or", 7, align_operand},
    {"Pow", 7, align_operand},
    {"Sub", 7, align_operand},
    {"Xor", 7, align_operand},
    {"PRelu", 7, align_slopes},
    {"BatchNormalization", 7, expect_inference},
    {"Dropout", 7, expect_inference},
    {"Gemm", 7, drop_broadcast_flag},
    {"GRU", 7, drop_sequence_flag},
    {"LSTM", 7, drop_sequence_flag},
    {"RNN", 7, drop_sequence_flag},
    {"BatchNormalization", 9, expect_spatial},
    {"Scan", 9, refuse_batch_axis},
    {"Upsample", 10, restate_resize},
    {"Resize", 11, restate_resize},
    {"Scatter", 11, rename_scatter},
    {"Hardmax", 13, flatten_from_axis},
    {"LogSoftmax", 13, flatten_from_axis},
    {"Softmax", 13, flatten_from_axis},
    {"RoiAlign", 16, keep_unshifted_regions},
    {"Split", 18, count_parts},
    {"DFT", 20, move_signal_axis},
    {"GridSample", 20, rename_sampling_mode},
    {"GroupNormalization", 21, spread_over_channels},
};

/// Selects the rows of either table that concern an op on its way between two opsets.
auto concerning(std::string_view op, std::int64_t from, std::int64_t to) {
  return [=](const auto& row) { return row.op == op && from < row.since && row.since <= to; };
}

}  // namespace

void raise_node(Model& model, const Node& node, std::int64_t to) {
  constexpr std::int64_t kFirstWithoutHints = 6;
  const std::int64_t from = model.opset();
  if (from >= kFirstWithoutHints && !changes_between(node.op(), from, to)) return;
  Draft draft{model, node};
  draft.spec.attributes.erase("consumed_inputs");
  const auto applies = concerning(node.op(), from, to);
  for (const MovedOperand& moved : kMovedOperands) {
    if (applies(moved)) move_operand(draft, moved);
  }
  for (const Change& change : kChanges) {
    if (applies(change)) change.apply(draft);
  }
  if (draft.spec.op != node.op() || draft.spec.outputs != node.outputs()) {
    model.insert_before(node, std::move(draft.spec));
    return;
  }
  // In place, so that it keeps its subgraphs.
  for (std::size_t index = 0; index < draft.spec.inputs.size(); ++index)
    model.set_input(node, index, draft.spec.inputs[index]);
  model.set_attributes(node, std::move(draft.spec.attributes));
}

bool changes_between(std::string_view op, std::int64_t older, std::int64_t newer) {
  const auto applies = concerning(op, older, newer);
  return std::ranges::any_of(kMovedOperands, applies) || std::ranges::any_of(kChanges, applies);
}

}  // namespace qfuse::ir
