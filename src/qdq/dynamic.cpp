#include "qdq/dynamic.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/op_facts.h"
#include "ir/patterns.h"
#include "qdq/matrix_product.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

constexpr std::int64_t kFirstOpsetWithAxesInput = 18;

constexpr std::uint8_t kCentredZero = 128, kHighestLevel = 255;

bool same_operand(const ir::Value* left, const ir::Value* right) {
  if (left == right) return true;
  const Tensor *a = left ? left->constant() : nullptr, *b = right ? right->constant() : nullptr;
  return a && b && a->shape() == b->shape() && a->size() == 1 && to_scalar<double>(*a) == to_scalar<double>(*b);
}

/// Adds the steps that prepare a layer's input, unless its graph has them already.
class InputSteps {
 public:
  InputSteps(const ir::Node& layer, ir::Patch& patch) : layer_(layer), patch_(patch) {}

  /// For each row, on an axis of length 1: what brings it within the levels around `zero_point`, if the highest of them
  /// stands for 1. It is never zero.
  const ir::Value* row_peaks(const ir::Value* input, std::uint8_t zero_point, std::int64_t opset) {
    const auto reduce = [&](const char* op, const char* suffix, const ir::Value* values) {
      if (opset < kFirstOpsetWithAxesInput)
        return compute(suffix, {.op = op, .inputs = {values}, .attributes = {{"axes", Shape{-1}}}});
      return compute(suffix, {.op = op, .inputs = {values, constant("last_axis", vector_tensor(Shape{-1}))}});
    };
    const bool is_centred = zero_point == kCentredZero;
    ir::Values bounds{reduce("ReduceMax", "_peaks", is_centred ? compute("_magnitudes", {"Abs", {input}}) : input)};
    if (!is_centred && zero_point > 0) {
      const float stretch = -static_cast<float>(kHighestLevel - zero_point) / static_cast<float>(zero_point);
      bounds.push_back(compute(
          "_depths", {"Mul", {reduce("ReduceMin", "_lows", input), constant("stretch", scalar_tensor(stretch))}}));
    }
    bounds.push_back(constant("least_peak", scalar_tensor(kSmallestScale)));
    return compute("_divisors", {"Max", bounds});
  }

  /// The rows after row_peaks() has divided them, through a Q and a DQ.
  const ir::Value* rounded(const ir::Value* rows, std::uint8_t zero_point) {
    const auto conversion = [&](const char* op, const ir::Value* from) {
      return ir::NodeSpec{
          op,
          {from, constant("row_step", scalar_tensor(1 / static_cast<float>(kHighestLevel - zero_point))),
           constant("row_zero_point", scalar_tensor(zero_point))}};
    };
    const ir::Value* integers = outputs(conversion("QuantizeLinear", rows), {{"_quantized", ElementType::uint8}})[0];
    return compute("_dequantized", conversion("DequantizeLinear", integers));
  }

  const ir::Value* compute(const char* suffix, ir::NodeSpec step) {
    return outputs(std::move(step), {{suffix, ElementType::float32}})[0];
  }

  /// The integers, their scale and their zero point.
  ir::Values quantize(const ir::Value* input) {
    return outputs(
        {.op = "DynamicQuantizeLinear", .inputs = {input}},
        {{"_quantized", ElementType::uint8}, {"_scale", ElementType::float32}, {"_zero_point", ElementType::uint8}});
  }

 private:
  struct Output {
    const char* suffix;
    ElementType type;
  };

  const ir::Value* constant(const char* name, Tensor tensor) { return patch_.constant(name, std::move(tensor)); }

  ir::Values outputs(ir::NodeSpec step, std::initializer_list<Output> wanted) {
    if (const ir::Node* twin = find_twin(step, wanted.size())) {
      if (comes_before_layer(*twin)) return twin->outputs();
      step.outputs = twin->outputs();  // taking them over moves the step up to here
    } else {
      for (const auto [suffix, type] : wanted)
        step.outputs.push_back(patch_.value(layer_.input(0)->name() + suffix, {type}));
    }
    patch_.add(step);
    return step.outputs;
  }

  const ir::Node* find_twin(const ir::NodeSpec& step, std::size_t output_count) const {
    const Shape* axes = ir::find_attribute<Shape>(step.attributes, "axes");
    for (const auto [node, index] : step.inputs[0]->uses()) {
      if (!node->is(step.op) || &node->graph() != &layer_.graph()) continue;
      if (node->outputs().size() != output_count || std::ranges::count(node->outputs(), nullptr) > 0) continue;
      if (node->spec().attributes.size() != step.attributes.size()) continue;
      if (axes && node->attribute("axes", Shape{}) != *axes) continue;
      if (std::ranges::equal(node->inputs(), step.inputs, same_operand)) return node;
    }
    return nullptr;
  }

  /// Where many layers share the step, the way back to what the latest of them made of it is much shorter.
  bool comes_before_layer(const ir::Node& step) const {
    constexpr std::size_t kAbsToLayer = 8;  // the nodes on the longest way
    std::vector<const ir::Node*> followers{&step};
    while (followers.size() < kAbsToLayer && followers.back()->output() && !followers.back()->output()->uses().empty())
      followers.push_back(followers.back()->output()->uses().back().node);
    return std::any_of(std::make_reverse_iterator(ir::Model::position_of(layer_)), layer_.graph().nodes().rend(),
                       [&](const ir::Node& earlier) { return std::ranges::count(followers, &earlier) > 0; });
  }

  const ir::Node& layer_;
  ir::Patch& patch_;
};

const char* weight_obstacle(const ir::Node& layer, const Tensor& integers, const QuantParams& params) {
  if (!is_8_bit(params.type)) return "its weight does not have 8 bits";
  if (layer.is("Gemm") ? integers.rank() != 2 : integers.rank() < 2) return "its weight is no matrix";
  if (params.per_tensor()) return nullptr;
  if (integers.rank() > 2) return "a batch of weights needs a single scale";
  const bool by_channel = resolve_axis(params.axis, 2) == channel_axis(layer);
  return by_channel ? nullptr : "the weight's scales do not follow its output channels";
}

/// As MatMulInteger takes it: the matrix with its channels last, its scales, and zero points unless all are 0.
std::array<const ir::Value*, 3> weight_operands(const ir::Node& layer, const QuantParams& params, ir::Patch& patch) {
  const ir::Node& dequantize = *layer.input(1)->producer();
  const ir::Value *matrix = dequantize.input(0), *scales = dequantize.input(1);
  if (channel_axis(layer) == 0) matrix = patch.constant(matrix->name(), transposed(*matrix->constant(), {1, 0}));
  if (params.per_tensor()) scales = patch.constant(scales->name(), scale_tensor(params));
  const bool symmetric = std::ranges::all_of(params.zero_points, [](std::int32_t value) { return value == 0; });
  return {matrix, scales,
          symmetric ? nullptr : patch.constant(matrix->name() + "_zero_point", zero_point_tensor(params))};
}

/// ONNX Runtime takes any constant row that is added to the result for a bias, and then rejects or mishandles one
/// that enlarges the result.
bool meets_false_bias(const ir::Node& layer, std::int64_t channels) {
  const ir::Node* add = layer.input(2) ? nullptr : layer.output()->sole_consumer();
  if (!add || !add->is("Add")) return false;
  const ir::Value& addend = *add->input(add->input(0) == layer.output() ? 1 : 0);
  if (!addend.constant() || addend.constant()->size() == 1) return false;
  const bool is_row = addend.constant()->shape().back() == static_cast<std::int64_t>(addend.constant()->size());
  return is_row && (addend.constant()->shape().back() != channels ||
                    addend.constant()->rank() > layer.output()->rank().value_or(1));
}

ir::Patch per_token_layer(const ir::Node& layer, const QuantParams& params, std::int64_t opset) {
  ir::Patch patch;
  InputSteps steps(layer, patch);
  const ir::Value *input = left_operand(layer, patch), *weight = layer.input(1);
  const std::uint8_t zero_point = token_zero_point(*input);
  const ir::Value* peaks = steps.row_peaks(input, zero_point, opset);
  input = steps.rounded(steps.compute("_normalized", {"Div", {input, peaks}}), zero_point);
  if (channel_axis(layer) == 0) {
    ir::NodeSpec dequantize{weight->producer()->op(), weight->producer()->inputs()};
    dequantize.inputs[0] = weight_operands(layer, params, patch)[0];
    weight = patch.compute(weight->name(), std::move(dequantize), {ElementType::float32});
  }
  const ir::Value* product =
      patch.compute(layer.output()->name() + "_normalized",
                    {.op = "MatMul", .inputs = {input, weight}, .name = layer.name(), .extras = layer.spec().extras},
                    {ElementType::float32});
  finish_layer(layer, {"Mul", {product, peaks}}, layer.input(2), patch);
  return patch;
}

}  // namespace

std::uint8_t token_zero_point(const ir::Value& input) {
  constexpr std::uint8_t kAfterActivation = 32;  // Gelu and SiLU dip just under zero
  const ir::Node* producer = input.producer();
  if (!producer) return kCentredZero;
  if (const std::optional<Range> bounds = ir::clamp_bounds(*producer); bounds && bounds->min >= 0) return 0;
  return ir::match_activation(*producer) ? kAfterActivation : kCentredZero;
}

const ir::Value* token_peaks_of(const ir::Value& rows) {
  const ir::Node* division = quantize_of(&rows) ? rows.produced_by("Div") : nullptr;
  const ir::Node* bound = division ? division->input(1)->produced_by("Max") : nullptr;
  return bound && bound->input(0)->produced_by("ReduceMax") ? division->input(1) : nullptr;
}

ir::Outcome dynamic_layer(const ir::Node& layer, Granularity granularity, std::int64_t opset) {
  const ir::Node* dequantize = is_matrix_product(layer) ? dequantize_of(layer.input(1)) : nullptr;
  const Tensor* integers = dequantize ? dequantize->constant_input(0) : nullptr;
  if (!integers) return ir::no_match;
  const std::optional<QuantParams> params = constant_params(*dequantize);
  if (!params) return ir::Declined{"its weight has no constant scale per channel"};
  if (const char* obstacle = weight_obstacle(layer, *integers, *params)) return ir::Declined{obstacle};
  if (const char* obstacle = factor_obstacle(layer)) return ir::Declined{obstacle};
  if (granularity == Granularity::per_token && integers->rank() > 2 && layer.input(0)->rank().value_or(1) == 1)
    return ir::Declined{"its input may be a vector, which has no rows"};
  if (granularity == Granularity::per_token) return per_token_layer(layer, *params, opset);

  ir::Patch patch;
  InputSteps steps(layer, patch);
  const ir::Values quantized = steps.quantize(left_operand(layer, patch));
  const auto [matrix, scales, zero_points] = weight_operands(layer, *params, patch);

  const auto step = [&](const char* suffix, ir::NodeSpec spec, ElementType type = ElementType::float32) {
    return patch.compute(layer.output()->name() + suffix, std::move(spec), {type});
  };
  const ir::Value* sums = step("_int32",
                               {.op = "MatMulInteger",
                                .inputs = {quantized[0], matrix, quantized[2], zero_points},
                                .name = layer.name(),
                                .extras = layer.spec().extras},
                               ElementType::int32);
  const auto to_float = static_cast<std::int64_t>(ElementType::float32);
  ir::NodeSpec result{.op = "Mul",
                      .inputs = {step("_unscaled", {.op = "Cast", .inputs = {sums}, .attributes = {{"to", to_float}}}),
                                 step("_scales", {.op = "Mul", .inputs = {quantized[1], scales}})}};
  if (meets_false_bias(layer, integers->shape()[integers->rank() - 2 + channel_axis(layer)])) {
    result = {.op = "Sum", .inputs = {step("_shielded", result)}};
  }
  finish_layer(layer, std::move(result), layer.input(2), patch);
  return patch;
}

bool make_dynamic(ir::Model& model, const ir::Node& layer, Granularity granularity) {
  ir::Outcome outcome = dynamic_layer(layer, granularity, model.opset());
  auto* patch = std::get_if<ir::Patch>(&outcome);
  if (patch) std::move(*patch).apply(model, layer);
  return patch != nullptr;
}

bool has_one_row(const ir::Value& value) {
  const auto& shape = value.type.shape;
  return shape && !shape->empty() &&
         std::all_of(shape->begin(), shape->end() - 1, [](const ir::Dim& dim) { return dim.size == 1; });
}

bool has_one_sequence(const ir::Node& lstm) {
  const auto has_batch_of_one = [&](std::size_t index) {
    const ir::Value* value = lstm.input(index);
    return value && value->rank() == 3 && (*value->type.shape)[1].size == 1;
  };
  constexpr std::size_t kInitialHidden = 5;
  return has_batch_of_one(0) || has_batch_of_one(kInitialHidden);
}

const char* dynamic_lstm_obstacle(const ir::Node& lstm) {
  if (lstm.integer("layout", 0) != 0) return "its batch axis comes first";
  for (const std::size_t index : {1, 2}) {
    const Tensor* weight = ir::float_constant(lstm, index);
    if (!weight || weight->rank() != 3 || weight->size() == 0) return "its weights are not float32 constants";
    if (!all_finite(*weight)) return "its weights hold NaN or infinity";
  }
  return nullptr;
}

void make_dynamic_lstm(ir::Model& model, const ir::Node& lstm, const QuantizedConstant& input_weights,
                       const QuantizedConstant& recurrence) {
  constexpr std::size_t kFloatInputs = 8;
  ensure(lstm.is("LSTM") && !dynamic_lstm_obstacle(lstm), "the LSTM has a dynamic form");
  ir::Patch patch;
  ir::NodeSpec spec = lstm.spec();
  spec.op = "DynamicQuantizeLSTM";
  spec.domain = ir::kMicrosoft;
  spec.attributes.erase("layout");
  spec.attributes.try_emplace("hidden_size", lstm.constant_input(2)->shape()[2]);
  spec.inputs.resize(kFloatInputs);
  for (const std::size_t index : {1, 2}) {
    const auto& [integers, params] = index == 1 ? input_weights : recurrence;
    const std::string& name = lstm.input(index)->name();
    const Shape& shape = lstm.constant_input(index)->shape();
    const Shape gates{shape[0], shape[1]};
    spec.inputs[index] = patch.constant(name + "_quantized", transposed(integers.reshaped(shape), {0, 2, 1}));
    spec.inputs.push_back(patch.constant(name + "_scale", scale_tensor(params).reshaped(gates)));
    spec.inputs.push_back(patch.constant(name + "_zero_point", zero_point_tensor(params).reshaped(gates)));
  }
  patch.add(std::move(spec));
  std::move(patch).apply(model, lstm);
}

}  // namespace qfuse::qdq
