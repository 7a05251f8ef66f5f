// The numbers of a quantized model, and their insertion into the graph. Every output format starts from here.
#pragma once

#include "formats/blocked_weight.h"
#include "qdq/placement.h"

namespace qfuse::qdq {

struct QuantizedConstant {
  Tensor integers;
  QuantParams params;
};

struct LayerPlan {
  std::variant<QuantizedConstant, formats::BlockedWeight, formats::PartedWeight> weight;
  std::optional<Tensor> bias;  // float32, in place of the model's own
};

/// By ParamGroup::key().
using ActivationPlan = std::map<std::string, QuantParams>;

/// By the name of the node.
using WeightPlan = std::map<std::string, LayerPlan>;

/// Puts the Q and DQ nodes of the activations into the float model that `placement` describes. Of the placement, only
/// the layers can be used afterwards. With a `limit`, a Clip after each new Q keeps the integers at or under it.
void insert_quantizers(ir::Model& model, const Placement& placement, const ActivationPlan& plan,
                       std::optional<std::uint8_t> limit = {});

/// The scale of a layer's input, once the quantizers are in. Empty if the layer takes floats.
std::optional<float> input_scale_of(const Layer& layer);

/// Puts integer weights behind DQ nodes. The bias of a layer on integers becomes int32, at the scale of its sums.
class WeightInserter {
 public:
  explicit WeightInserter(ir::Model& model) : model_(model) {}

  /// The layer can no longer be used afterwards. False if it was to be dynamic, and has no such form. With
  /// `folded`, a symmetric int8 weight is to become float on loading.
  bool insert(const Layer& layer, const LayerPlan& plan, bool folded = false);

  /// For any other constant. It is to become float on loading.
  void insert_folded(const ir::Use& use, const QuantizedConstant& constant);

 private:
  void insert_bias(const Layer& layer, const LayerPlan& plan);
  const ir::Value* shared_constant(const ir::Value& original, const QuantizedConstant& constant, const ir::Node& reader,
                                   bool folded = false);

  ir::Model& model_;
  std::unordered_map<const ir::Value*, std::vector<std::pair<QuantizedConstant, ir::NodeSpec>>> versions_;
};

}  // namespace qfuse::qdq
