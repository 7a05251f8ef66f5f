#include "qdq/plan.h"

#include "core/convert.h"
#include "core/identical.h"
#include "qdq/blocked.h"
#include "qdq/dynamic.h"
#include "qdq/folded_weights.h"
#include "qdq/import.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"
#include "qdq/restate.h"

namespace qfuse::qdq {
namespace {

bool same(const QuantizedConstant& left, const QuantizedConstant& right) {
  return left.params == right.params && have_same_bytes(left.integers, right.integers);
}

/// The scale and the zero point. An int32 zero point can only be 0, and is left out to save its bytes.
ir::Values add_operands(ir::Model& model, const std::string& name, const QuantParams& params) {
  const bool implied = params.type == ElementType::int32;
  return {model.add_constant(name + "_scale", scale_tensor(params)),
          implied ? nullptr : model.add_constant(name + "_zero_point", zero_point_tensor(params))};
}

ir::NodeSpec conversion(std::string op, const ir::Value* from, const ir::Values& operands, const ir::Value* to) {
  return {.op = std::move(op), .inputs = {from, operands[0], operands[1]}, .outputs = {to}};
}

/// The groups of a ConvTranspose share their scales, so output channel c has scale c % count.
QuantizedConstant integer_bias(const Tensor& bias, float input_scale, const QuantParams& weight) {
  QuantParams params{.type = ElementType::int32};
  for (std::size_t channel = 0; channel < (weight.per_tensor() ? 1 : bias.size()); ++channel) {
    params.scales.push_back(input_scale * weight.scale(channel % weight.scales.size()));
    params.zero_points.push_back(0);
  }
  return {quantized(bias, params), params};
}

class QuantizerInserter {
 public:
  QuantizerInserter(ir::Model& model, const Placement& placement, const ActivationPlan& plan,
                    std::optional<std::uint8_t> limit)
      : model_(model), placement_(placement), plan_(plan), limit_(limit), group_operands_(placement.groups.size()) {
    for (const Layer& layer : placement.layers) {
      if (layer.bias && layer.bias->node != layer.node) bias_adds_.insert(layer.bias->node);
    }
  }

  void insert(const Quantizer& quantizer) {
    const ir::Value& value = *quantizer.value;
    if (quantizer.readers == Quantizer::Readers::none) return;
    if (quantizer.readers == Quantizer::Readers::listed) {
      const ir::Value* rounded = model_.add_value(value.name() + "_dequantized", value.type);
      insert_pair(quantizer, *quantizer.uses[0].node->input(quantizer.uses[0].index), *rounded);
      for (const auto [node, index] : quantizer.uses) model_.set_input(*node, index, rounded);
      return;
    }
    if (quantizer.readers == Quantizer::Readers::all && value.producer()) {
      // The DQ takes over the value, so that graph outputs keep their names.
      const ir::Node& producer = *value.producer();
      const ir::Value* unrounded = model_.add_value(value.name() + "_float", value.type);
      model_.set_output(producer, std::ranges::find(producer.outputs(), &value) - producer.outputs().begin(),
                        unrounded);
      return insert_pair(quantizer, *unrounded, value);
    }
    const std::vector<ir::Use> uses = value.uses();
    const ir::Value* rounded = model_.add_value(value.name() + "_dequantized", value.type);
    insert_pair(quantizer, value, *rounded);
    for (const auto [node, index] : uses) {
      const OpSpec* spec =
          placement_.integer_nodes.contains(node) && !bias_adds_.contains(node) ? find_spec(*node) : nullptr;
      if (quantizer.readers == Quantizer::Readers::all || (spec && index < spec->quantized_inputs)) {
        model_.set_input(*node, index, rounded);
      }
    }
  }

 private:
  void insert_pair(const Quantizer& quantizer, const ir::Value& from, const ir::Value& to) {
    const ParamGroup& group = placement_.groups[quantizer.group];
    const QuantParams& params = plan_.at(group.key());
    const std::string& name = quantizer.value->name();
    ir::Values& operands = group_operands_[quantizer.group];
    if (operands.empty()) operands = add_operands(model_, name, params);
    const ir::Value* integers = from.constant()
                                    ? model_.add_constant(name + "_quantized", quantized(*from.constant(), params))
                                    : model_.add_value(name + "_quantized", {params.type, from.type.shape});
    const ir::Node& dequantize =
        model_.insert_after_definition(from, conversion("DequantizeLinear", integers, operands, &to));
    if (from.constant()) return;
    if (!limit_ || group.existing) {
      model_.insert_before(dequantize, conversion("QuantizeLinear", &from, operands, integers));
      return;
    }
    const ir::Value* unlimited = model_.add_value(name + "_unlimited", integers->type);
    if (!limit_value_) limit_value_ = model_.add_constant("activation_limit", scalar_tensor(*limit_));
    model_.insert_before(dequantize, conversion("QuantizeLinear", &from, operands, unlimited));
    model_.insert_before(dequantize,
                         {.op = "Clip", .inputs = {unlimited, nullptr, limit_value_}, .outputs = {integers}});
  }

  ir::Model& model_;
  const Placement& placement_;
  const ActivationPlan& plan_;
  std::optional<std::uint8_t> limit_;
  std::vector<ir::Values> group_operands_;
  const ir::Value* limit_value_ = nullptr;
  std::unordered_set<const ir::Node*> bias_adds_;  // their constants become int32, whoever else reads them
};

}  // namespace

void insert_quantizers(ir::Model& model, const Placement& placement, const ActivationPlan& plan,
                       std::optional<std::uint8_t> limit) {
  QuantizerInserter inserter(model, placement, plan, limit);
  for (const Quantizer& quantizer : placement.quantizers) inserter.insert(quantizer);
  ir::rewrite(model, {drop_redundant_clamp, cancel_requantize, localize_dequantize});
  if (placement.has_norm_biases) ir::rewrite(model, {integer_norm_bias});
}

std::optional<float> input_scale_of(const Layer& layer) {
  const std::optional<QuantParams> params = tensor_params(dequantize_of(&layer.input()));
  return params && layer.treatment == Treatment::integer ? std::optional(params->scale()) : std::nullopt;
}

bool WeightInserter::insert(const Layer& layer, const LayerPlan& plan, bool folded) {
  insert_bias(layer, plan);
  if (const auto* parts = std::get_if<formats::PartedWeight>(&plan.weight)) {
    insert_packed(model_, *layer.node, *parts);
    return true;
  }
  if (const auto* blocks = std::get_if<formats::BlockedWeight>(&plan.weight)) {
    insert_blocked(model_, *layer.node, *blocks);
  } else {
    const auto& weight = std::get<QuantizedConstant>(plan.weight);
    folded &= weight.params.type == ElementType::int8 &&
              std::ranges::count(weight.params.zero_points, 0) == std::ssize(weight.params.zero_points);
    model_.set_input(*layer.node, 1, shared_constant(*layer.node->input(1), weight, *layer.node, folded));
  }
  const Granularity granularity =
      layer.treatment == Treatment::per_token ? Granularity::per_token : Granularity::per_tensor;
  return !is_dynamic(layer.treatment) || make_dynamic(model_, *layer.node, granularity);
}

void WeightInserter::insert_folded(const ir::Use& use, const QuantizedConstant& constant) {
  model_.set_input(*use.node, use.index, shared_constant(*use.node->input(use.index), constant, *use.node, true));
}

void WeightInserter::insert_bias(const Layer& layer, const LayerPlan& plan) {
  const auto [reader, index] = layer.bias.value_or(ir::Use{layer.node, 2});
  if (plan.bias) {
    const ir::Value* old = reader->input(index);
    const std::string name = old ? old->name() + "_fitted" : layer.node->input(1)->name() + "_bias";
    model_.set_input(*reader, index, model_.add_constant(name, *plan.bias));
  }
  const ir::Value* bias = reader->input(index);
  const std::optional<float> input_scale = input_scale_of(layer);
  if (!bias || !input_scale) return;
  const QuantParams& weight = std::get<QuantizedConstant>(plan.weight).params;
  model_.set_input(*reader, index,
                   shared_constant(*bias, integer_bias(*bias->constant(), *input_scale, weight), *reader));
}

/// Layers that share a float constant share the integers too, where they come out the same.
const ir::Value* WeightInserter::shared_constant(const ir::Value& original, const QuantizedConstant& constant,
                                                 const ir::Node& reader, bool folded) {
  auto& versions = versions_[&original];
  auto found = std::ranges::find_if(versions, [&](const auto& version) { return same(version.first, constant); });
  if (found == versions.end()) {
    ir::NodeSpec spec =
        conversion("DequantizeLinear", model_.add_constant(original.name() + "_quantized", constant.integers),
                   add_operands(model_, original.name(), constant.params), nullptr);
    if (!constant.params.per_tensor()) spec.attributes["axis"] = constant.params.axis;
    found = versions.emplace(versions.end(), constant, std::move(spec));
  }
  ir::NodeSpec spec = found->second;
  // A layer that became dynamic has let go of the operands that it does not need, and the model has freed those.
  const Tensor operands[] = {constant.integers, scale_tensor(constant.params), zero_point_tensor(constant.params)};
  for (std::size_t index = 0; index < spec.inputs.size(); ++index) {
    if (spec.inputs[index] && !spec.inputs[index]->constant())
      model_.make_constant(*spec.inputs[index], operands[index]);
  }
  if (folded) spec.attributes[kFolds] = std::int64_t{1};
  spec.outputs = {model_.add_value(original.name() + "_dequantized", original.type)};
  return model_.insert_before(reader, std::move(spec)).output();
}

}  // namespace qfuse::qdq
