#include "harness/saturation.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "core/pair_rule.h"
#include "core/shape.h"
#include "core/strided.h"
#include "ir/op_traits.h"
#include "qdq/fusion.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::harness {
namespace {

using LayerAtRisk = SaturationStudy::LayerAtRisk;
using ValueSet = std::unordered_set<const ir::Value*>;

/// Gives what saturation adds to a layer's exact sums. Its inputs are the left operand and its zero point.
constexpr char kLossOp[] = "SaturationLoss";

/// ConvInteger and the LSTM have no kernel that saturates, and packed weights meet a float input.
const ir::OpTraits* saturating_layer(const ir::Node& node) {
  const bool exempt = node.op() == "ConvInteger" || node.op() == "DynamicQuantizeLSTM" || node.op() == "MatMulNBits";
  return exempt ? nullptr : integer_layer(node);
}

/// The int8 tensors that ONNX Runtime turns into uint8: those between a Q and a DQ that each have one reader.
ValueSet shifted_to_uint8(const ir::Graph& graph) {
  ValueSet shifted;
  for (const ir::Node& node : graph.nodes()) {
    const ir::Node* reader =
        !node.removed() && qdq::is_quantize(node) && node.input(2) ? node.output()->sole_consumer() : nullptr;
    if (reader && qdq::is_dequantize(*reader) && reader->output()->uses().size() <= 1) shifted.insert(node.output());
  }
  return shifted;
}

bool takes_uint8(const ir::Node& node, const ir::LayerOperands& at, const ValueSet& shifted) {
  const ir::Value *input = node.input(0), *zero_point = node.input(at.input.zero_point);
  const ElementType type = (zero_point && zero_point->constant() ? zero_point : input)->type.element;
  return type != ElementType::int8 ||
         (shifted.contains(input) && (!node.input(at.output.scale) || shifted.contains(node.output())));
}

/// The weight is [outputs, inputs of a group, taps...]. The kernels walk it tap by tap, and within a tap channel by
/// channel. Row `channel * taps + tap` of the input holds what that weight multiplies.
std::vector<std::vector<SaturationStudy::Pair>> risky_pairs(const Tensor& weight, std::int64_t groups) {
  const std::int64_t outputs = weight.shape()[0], inputs = weight.shape()[1];
  const std::int64_t taps = element_count(weight.shape(), 2, weight.rank()), depth = inputs * taps;
  std::vector<std::vector<SaturationStudy::Pair>> pairs(outputs);
  for (std::int64_t output = 0; output < outputs; ++output) {
    const auto filter = weight.values<std::int8_t>().subspan(output * depth, depth);
    const std::int64_t first_row = output * groups / outputs * depth;
    for (std::int64_t k = 0; k + 1 < depth; k += 2) {
      const std::int64_t first = k % inputs * taps + k / inputs, second = (k + 1) % inputs * taps + (k + 1) / inputs;
      if (obeys_pair_rule(filter[first], filter[second])) continue;
      pairs[output].push_back({static_cast<std::int32_t>(first_row + first),
                               static_cast<std::int32_t>(first_row + second), filter[first], filter[second]});
    }
  }
  return pairs;
}

/// Empty if the node cannot saturate.
std::optional<LayerAtRisk> layer_at_risk(const ir::Node& node, const ir::LayerOperands& at) {
  const Tensor* weight = node.constant_input(at.weight.values);
  const bool is_conv = node.is("QLinearConv");
  if (!weight || weight->type() != ElementType::int8 || weight->size() == 0) return std::nullopt;
  if (is_conv ? weight->rank() < 3 : weight->rank() != 2) return std::nullopt;
  const std::int64_t groups = node.integer("group", 1);
  // The depthwise kernel widens its products first.
  if (is_conv && weight->shape()[1] == 1 && weight->shape()[0] == groups) return std::nullopt;
  const bool outputs_first = is_conv || node.integer("transB", 0) != 0;
  LayerAtRisk layer{node.display_name(), risky_pairs(outputs_first ? *weight : transposed(*weight, {1, 0}), groups),
                    is_conv};
  if (std::ranges::all_of(layer.pairs, [](const auto& pairs) { return pairs.empty(); })) return std::nullopt;
  return layer;
}

/// Writes a layer out as exact sums, plus the loss, and then its own scaling and rounding.
class Expansion {
 public:
  Expansion(ir::Model& model, const ir::Node& node, const ir::LayerOperands& at)
      : model_(model),
        node_(node),
        at_(at),
        input_(node.input(0)),
        scale_(node.input(at.input.scale)),
        zero_point_(node.input(at.input.zero_point)),
        weight_(*node.constant_input(at.weight.values)) {}

  void write(std::int64_t index) {
    if (node_.op() == "DynamicQuantizeMatMul") {
      const ir::Values outputs{model_.add_value("bytes"), model_.add_value("scale"), model_.add_value("zero_point")};
      model_.insert_before(node_, {.op = "DynamicQuantizeLinear", .inputs = {input_}, .outputs = outputs});
      std::tie(input_, scale_, zero_point_) = std::tie(outputs[0], outputs[1], outputs[2]);
    }
    if (node_.integer("transA", 0) != 0) input_ = op("Transpose", {input_});
    const ir::Value* loss = op(kLossOp, {is_conv() ? windows() : input_, zero_point_}, {{"index", index}});
    const ir::Value* result = op("Add", {exact_sums(), loss});
    if (node_.input(at_.integer_bias)) result = op("Add", {result, per_channel(at_.integer_bias)});
    if (scale_) result = scaled(result);
    model_.insert_before(node_, {.op = "Identity", .inputs = {result}, .outputs = node_.outputs()});
  }

 private:
  bool is_conv() const { return node_.is("QLinearConv"); }

  const ir::Value* constant(Tensor tensor) { return model_.add_constant("constant", std::move(tensor)); }

  const ir::Value* op(std::string name, ir::Values inputs, ir::Attributes attributes = {}) {
    const ir::Value* output = model_.add_value(node_.display_name());
    model_.insert_before(node_, {std::move(name), std::move(inputs), {output}, std::move(attributes)});
    return output;
  }

  const ir::Value* per_channel(std::size_t index) {
    if (!is_conv()) return node_.input(index);
    Shape shape(weight_.rank() - 1, 1);
    shape[0] = -1;
    return op("Reshape", {node_.input(index), constant(vector_tensor(shape))});
  }

  const ir::Value* exact_sums() {
    const ir::Value* weight = constant(node_.integer("transB", 0) != 0 ? transposed(weight_, {1, 0}) : weight_);
    ir::Values inputs{input_, weight, zero_point_, node_.input(at_.weight.zero_point)};
    return is_conv() ? op("ConvInteger", inputs, node_.spec().attributes) : op("MatMulInteger", inputs);
  }

  /// Each tap of each channel as a channel of its own, less the zero point. A convolution with filters that hold a
  /// single 1 gives that, for any strides, dilations and padding.
  const ir::Value* windows() {
    const std::int64_t channels = weight_.shape()[1] * node_.integer("group", 1);
    const std::int64_t taps = element_count(weight_.shape(), 2, weight_.rank());
    Shape shape = weight_.shape();
    shape[0] = channels * taps;
    shape[1] = 1;
    Tensor filters(ElementType::int8, shape);
    for (std::int64_t row = 0; row < shape[0]; ++row) filters.values<std::int8_t>()[row * taps + row % taps] = 1;
    ir::Attributes attributes = node_.spec().attributes;
    attributes["group"] = channels;
    return op("ConvInteger", {input_, constant(filters), zero_point_}, attributes);
  }

  const ir::Value* scaled(const ir::Value* sums) {
    const ir::Value* input_scale = op("Mul", {scale_, constant(scalar_tensor(node_.attribute("alpha", 1.0F)))});
    const ir::Value* multiplier = op("Mul", {input_scale, per_channel(at_.weight.scale)});
    const ir::Value* output_scale = node_.input(at_.output.scale);
    if (output_scale) multiplier = op("Div", {multiplier, output_scale});
    const ir::Value* real =
        op("Mul", {op("Cast", {sums}, {{"to", static_cast<std::int64_t>(ElementType::float32)}}), multiplier});
    if (output_scale)
      return op("QuantizeLinear", {real, constant(scalar_tensor(1.0F)), node_.input(at_.output.zero_point)});
    return node_.input(at_.float_bias) ? op("Add", {real, node_.input(at_.float_bias)}) : real;
  }

  ir::Model& model_;
  const ir::Node& node_;
  ir::LayerOperands at_;
  const ir::Value *input_, *scale_, *zero_point_;
  Tensor weight_;
};

/// The bytes that the kernel sees, as [batch, rows, positions...].
Tensor stored_bytes(const runtime::Call& call, bool is_conv) {
  constexpr int kShiftToUint8 = 128;
  const Tensor &input = call.input(0), *zero_point = call.optional_input(1);
  const bool is_signed = (is_conv && zero_point ? *zero_point : input).type() == ElementType::int8;
  const int offset =
      (is_conv && zero_point ? to_scalar<std::int32_t>(*zero_point) : 0) + (is_signed ? kShiftToUint8 : 0);
  const std::int64_t depth = input.shape().back(), rows = element_count(input.shape(), 0, input.rank() - 1);
  Tensor bytes =
      converted(is_conv ? input : transposed(input.reshaped({1, rows, depth}), {0, 2, 1}), ElementType::int16);
  for (std::int16_t& byte : bytes.values<std::int16_t>()) byte = static_cast<std::int16_t>(byte + offset);
  return bytes;
}

void saturation_loss(runtime::Call& call, LayerAtRisk& layer) {
  const Tensor bytes = stored_bytes(call, layer.is_conv);
  const std::int64_t positions = element_count(bytes.shape(), 2, bytes.rank()), outputs = std::ssize(layer.pairs);
  Shape shape = bytes.shape();
  shape[1] = outputs;
  Tensor losses(ElementType::int32, shape);
  for (std::int64_t line = 0; line < shape[0] * outputs; ++line) {
    const std::int16_t* rows = bytes.values<std::int16_t>().data() + line / outputs * bytes.shape()[1] * positions;
    std::int32_t* loss = losses.values<std::int32_t>().data() + line * positions;
    for (const SaturationStudy::Pair pair : layer.pairs[line % outputs]) {
      const std::int16_t *first = rows + pair.first_row * positions, *second = rows + pair.second_row * positions;
      for (std::int64_t i = 0; i < positions; ++i) {
        const std::int32_t sum = first[i] * pair.first + second[i] * pair.second;
        loss[i] += std::clamp<std::int32_t>(sum, INT16_MIN, INT16_MAX) - sum;
      }
    }
  }
  layer.saturated |= std::ranges::any_of(losses.values<std::int32_t>(), [](std::int32_t loss) { return loss != 0; });
  Shape matrix_shape = call.input(0).shape();
  matrix_shape.back() = outputs;
  call.set_output(layer.is_conv ? losses : transposed(losses, {0, 2, 1}).reshaped(matrix_shape));
}

}  // namespace

SaturationStudy::SaturationStudy(ir::Model candidate, const RunOptions& options) {
  const ValueSet shifted = shifted_to_uint8(candidate.graph());
  ir::rewrite(candidate, {qdq::drop_redundant_clamp});
  ir::rewrite(candidate, {qdq::fuse_group});
  for (const ir::Node& node : candidate.graph().nodes()) {
    const ir::OpTraits* traits = node.removed() ? nullptr : saturating_layer(node);
    if (!traits) continue;
    const ir::LayerOperands at = traits->positions();
    if (!takes_uint8(node, at, shifted)) continue;
    std::optional<LayerAtRisk> layer = layer_at_risk(node, at);
    if (!layer) continue;
    Expansion(candidate, node, at).write(std::ssize(layers_));
    layers_.push_back(*std::move(layer));
  }
  if (layers_.empty()) return;
  interpreter_.emplace(std::move(candidate), options, [this](const ir::Node& node) -> runtime::Operator {
    if (!node.is(kLossOp)) return {};
    return [&layer = layers_[node.integer("index", 0)]](runtime::Call& call) { saturation_loss(call, layer); };
  });
}

void SaturationStudy::add(std::span<const Tensor> inputs, std::span<const Tensor> reference,
                          std::span<const Tensor> exact) {
  if (!interpreter_) return;
  saturated_.add(reference, interpreter_->outputs_for(inputs));
  exact_.add(reference, exact);
  ++samples_;
}

Saturation SaturationStudy::result() const {
  Saturation saturation{.products_at_risk = layers_.size(), .samples = samples_};
  for (const LayerAtRisk& layer : layers_) {
    if (layer.saturated) saturation.saturated_products.push_back(layer.name);
  }
  if (samples_ == 0) return saturation;
  saturation.sqnr_db = (saturation.saturated_products.empty() ? exact_ : saturated_).sqnr_db();
  saturation.exact_sqnr_db = exact_.sqnr_db();
  return saturation;
}

}  // namespace qfuse::harness
