#include "qdq/plan.h"

#include <cstring>

#include "core/convert.h"
#include "qdq/import.h"
#include "qdq/op_table.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {
namespace {

bool same(const QuantizedConstant& left, const QuantizedConstant& right) {
  return left.params == right.params &&
         std::memcmp(left.integers.bytes(), right.integers.bytes(), left.integers.byte_size()) == 0;
}

class Inserter {
 public:
  Inserter(ir::Model& model, const Placement& placement, const Plan& plan)
      : model_(model), placement_(placement), plan_(plan), group_operands_(plan.groups.size()) {}

  void insert_product(const Product& product, const ProductPlan& plan) {
    model_.set_input(*product.node, 1, shared_constant(*product.node->input(1), plan.weight, *product.node));
    if (!product.bias || !plan.bias) return;
    const auto [reader, index] = *product.bias;
    model_.set_input(*reader, index, shared_constant(*reader->input(index), *plan.bias, *reader));
  }

  void insert_quantizer(const Quantizer& quantizer) {
    const ir::Value& value = *quantizer.value;
    if (quantizer.readers == Quantizer::Readers::none) return;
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
      const OpSpec* spec = placement_.integer_nodes.contains(node) ? find_spec(*node) : nullptr;
      if (quantizer.readers == Quantizer::Readers::all || (spec && index < spec->quantized_inputs)) {
        model_.set_input(*node, index, rounded);
      }
    }
  }

 private:
  /// The scale and the zero point. An int32 zero point can only be 0, and is left out to save its bytes.
  ir::Values add_operands(const std::string& name, const QuantParams& params) {
    const bool implied = params.type == ElementType::int32;
    return {model_.add_constant(name + "_scale", scale_tensor(params)),
            implied ? nullptr : model_.add_constant(name + "_zero_point", zero_point_tensor(params))};
  }

  static ir::NodeSpec conversion(std::string op, const ir::Value* from, const ir::Values& operands,
                                 const ir::Value* to) {
    return {.op = std::move(op), .inputs = {from, operands[0], operands[1]}, .outputs = {to}};
  }

  void insert_pair(const Quantizer& quantizer, const ir::Value& from, const ir::Value& to) {
    const QuantParams& params = plan_.groups[quantizer.group];
    const std::string& name = quantizer.value->name();
    ir::Values& operands = group_operands_[quantizer.group];
    if (operands.empty()) operands = add_operands(name, params);
    const ir::Value* integers = from.constant()
                                    ? model_.add_constant(name + "_quantized", quantized(*from.constant(), params))
                                    : model_.add_value(name + "_quantized", {params.type, from.type.shape});
    const ir::Node& dequantize =
        model_.insert_after_definition(from, conversion("DequantizeLinear", integers, operands, &to));
    if (from.constant()) return;
    if (!plan_.activation_limit || placement_.groups[quantizer.group].existing) {
      model_.insert_before(dequantize, conversion("QuantizeLinear", &from, operands, integers));
      return;
    }
    const ir::Value* unlimited = model_.add_value(name + "_unlimited", integers->type);
    if (!limit_) limit_ = model_.add_constant("activation_limit", scalar_tensor(*plan_.activation_limit));
    model_.insert_before(dequantize, conversion("QuantizeLinear", &from, operands, unlimited));
    model_.insert_before(dequantize, {.op = "Clip", .inputs = {unlimited, nullptr, limit_}, .outputs = {integers}});
  }

  /// Products that share a float constant share the integers too, where they come out the same.
  const ir::Value* shared_constant(const ir::Value& original, const QuantizedConstant& constant,
                                   const ir::Node& reader) {
    auto& versions = versions_[&original];
    const ir::Value* real = model_.add_value(original.name() + "_dequantized", original.type);
    const auto found =
        std::ranges::find_if(versions, [&](const auto& version) { return same(*version.first, constant); });
    ir::NodeSpec spec =
        found != versions.end()
            ? found->second->spec()
            : conversion("DequantizeLinear", model_.add_constant(original.name() + "_quantized", constant.integers),
                         add_operands(original.name(), constant.params), nullptr);
    spec.outputs = {real};
    if (!constant.params.per_tensor()) spec.attributes["axis"] = constant.params.axis;
    const ir::Node& dequantize = model_.insert_before(reader, std::move(spec));
    if (found == versions.end()) versions.emplace_back(&constant, &dequantize);
    return real;
  }

  ir::Model& model_;
  const Placement& placement_;
  const Plan& plan_;
  std::vector<ir::Values> group_operands_;
  const ir::Value* limit_ = nullptr;
  std::unordered_map<const ir::Value*, std::vector<std::pair<const QuantizedConstant*, const ir::Node*>>> versions_;
};

}  // namespace

void insert_qdq(ir::Model& model, const Placement& placement, const Plan& plan) {
  ensure(plan.groups.size() == placement.groups.size() && plan.products.size() == placement.products.size(),
         "the plan belongs to the placement");
  Inserter inserter(model, placement, plan);
  for (std::size_t i = 0; i < plan.products.size(); ++i)
    inserter.insert_product(placement.products[i], plan.products[i]);
  for (const Quantizer& quantizer : placement.quantizers) inserter.insert_quantizer(quantizer);
  ir::rewrite(model, {drop_redundant_clamp, cancel_requantize, localize_dequantize});
}

}  // namespace qfuse::qdq
