// The numbers of a quantized model, and their insertion into the graph. Every output format starts from here.
#pragma once

#include "qdq/blocked_weight.h"
#include "qdq/placement.h"

namespace qfuse::qdq {

struct QuantizedConstant {
  Tensor integers;
  QuantParams params;
};

struct ProductPlan {
  std::variant<QuantizedConstant, BlockedWeight> weight;
  std::optional<Tensor> bias;  // float32, in place of the model's own
};

/// By ParamGroup::key().
using ActivationPlan = std::map<std::string, QuantParams>;

/// By the name of the node.
using WeightPlan = std::map<std::string, ProductPlan>;

/// Puts the Q and DQ nodes of the activations into the float model that `placement` describes. Of the placement, only
/// the products can be used afterwards. With a `limit`, a Clip after each new Q keeps the integers at or under it.
void insert_quantizers(ir::Model& model, const Placement& placement, const ActivationPlan& plan,
                       std::optional<std::uint8_t> limit = {});

/// The scale of a product's input, once the quantizers are in. Empty if the product takes floats.
std::optional<float> input_scale_of(const Product& product);

/// Puts integer weights behind DQ nodes. The bias of a product on integers becomes int32, at the scale of its sums.
class WeightInserter {
 public:
  explicit WeightInserter(ir::Model& model) : model_(model) {}

  /// The product can no longer be used afterwards. False if it was to be dynamic, and has no such form.
  bool insert(const Product& product, const ProductPlan& plan);

 private:
  void insert_bias(const Product& product, const ProductPlan& plan);
  const ir::Value* shared_constant(const ir::Value& original, const QuantizedConstant& constant,
                                   const ir::Node& reader);

  ir::Model& model_;
  std::unordered_map<const ir::Value*, std::vector<std::pair<QuantizedConstant, ir::NodeSpec>>> versions_;
};

}  // namespace qfuse::qdq
