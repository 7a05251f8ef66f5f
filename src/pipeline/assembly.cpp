#include "pipeline/assembly.h"

#include "calibrate/activations.h"
#include "calibrate/block_scales.h"
#include "calibrate/row_scales.h"
#include "calibrate/weights.h"
#include "core/memory.h"
#include "ir/queries.h"
#include "pipeline/left_in_float.h"
#include "pipeline/precedent.h"
#include "qdq/dynamic.h"
#include "qdq/embeddings.h"
#include "qdq/matrix_product.h"
#include "qdq/op_table.h"
#include "qdq/other_weights.h"

namespace qfuse::pipeline {
namespace {

/// Whether stored weights are still what the layer is to have. Editing a plan may have changed that.
bool fits(const qdq::LayerPlan& plan, const qdq::Layer& layer, formats::WeightFormat format) {
  if (plan.bias && (!layer.can_have_bias() || plan.bias->shape() != Shape{layer.layout.channels}))
    fail_input("{}: the plan's bias does not fit", layer.node->label());
  if (std::holds_alternative<formats::PartedWeight>(plan.weight)) return false;
  if (const auto* blocks = std::get_if<formats::BlockedWeight>(&plan.weight)) {
    if (blocks->channels() != layer.layout.channels || blocks->depth() != layer.input_channels())
      fail_input("{}: the plan's weight does not fit", layer.node->label());
    return format.block_size == blocks->format().block_size && format.block_format().bits == blocks->format().bits;
  }
  const auto& [integers, params] = std::get<qdq::QuantizedConstant>(plan.weight);
  const bool by_channel = std::cmp_equal(params.axis, layer.layout.axis) &&
                          std::ssize(params.scales) == layer.weight().shape()[layer.layout.axis];
  if (integers.shape() != layer.weight().shape() || !(params.per_tensor() || by_channel))
    fail_input("{}: the plan's weight does not fit", layer.node->label());
  if (format.block_size > 0 || params.type != format.type) return false;
  if (format.used_bits == 0) return true;
  const auto [low, high] = std::ranges::minmax(integers.values<std::int8_t>());
  return low >= format.limits().min && high <= format.limits().max;
}

/// The plan's weight if it has those parts, and else the matrix rounded to nearest.
formats::PartedWeight in_parts(const kernels::Context& context, const Tensor& matrix, std::size_t channel_axis,
                               std::span<const formats::BlockPart> parts, const qdq::LayerPlan* plan) {
  const calibrate::MatrixView weights = calibrate::channels_of(matrix, channel_axis);
  const auto is_part = [&](const formats::BlockedWeight& weight, const formats::BlockPart& part) {
    return formats::BlockPart{weight.channels(), weight.format()} == part && weight.depth() == weights.columns;
  };
  const auto* given = plan ? std::get_if<formats::PartedWeight>(&plan->weight) : nullptr;
  if (given && std::ranges::equal(*given, parts, is_part)) return *given;
  formats::PartedWeight rounded;
  for (std::int64_t first = 0; const auto& [channels, format] : parts) {
    rounded.push_back(
        calibrate::encode_blocks(context, weights.row_block(first, channels), format).stored_like(matrix));
    first += channels;
  }
  return rounded;
}

/// For a target that packs every matrix: the greatest blocks that the table's rows divide into, or 0.
std::int64_t packed_table_blocks(const ir::Value& table, const Settings& settings) {
  if (!settings.runtime().weights_only) return 0;
  std::int64_t size = settings.block_size_for(table.constant()->shape().back(), settings.weights);
  while (size > 0 && !qdq::takes_blocks(table, size)) size /= 2;
  return size;
}

const qdq::LayerPlan* plan_for(const qdq::WeightPlan& weights, const std::string& layer) {
  const auto found = weights.find(layer);
  return found == weights.end() ? nullptr : &found->second;
}

/// The branches of a merged decoder have the same layers. One that no sample reached takes the fit of its twin, so that
/// the weight is still stored once.
void share_fits(const std::vector<qdq::Layer>& layers, qdq::WeightPlan& weights) {
  const auto in_one_graph = [&](const qdq::Layer& layer) { return &layer.node->graph() == &layers[0].node->graph(); };
  if (std::ranges::all_of(layers, in_one_graph)) return;
  std::unordered_map<std::size_t, const qdq::LayerPlan*> fitted;
  for (const qdq::Layer& layer : layers) {
    if (const auto plan = weights.find(layer.name()); plan != weights.end())
      fitted.emplace(content_of(layer), &plan->second);
  }
  for (const qdq::Layer& layer : layers) {
    if (fitted.empty() || layer.treatment == Treatment::integer || weights.contains(layer.name())) continue;
    if (const auto twin = fitted.find(content_of(layer)); twin != fitted.end())
      weights.emplace(layer.name(), *twin->second);
  }
}

}  // namespace

qdq::Restoration restoration_of(const Recipe& recipe, const std::string& layer) {
  const auto input =
      std::ranges::find_if(recipe.equalization, [&](const auto& value) { return value.absorbers.contains(layer); });
  std::vector<float> factors = input == recipe.equalization.end() ? std::vector<float>{} : input->scales;
  for (float& factor : factors) factor = 1 / factor;
  const auto rotation = recipe.rotations.find(layer);
  return {rotation == recipe.rotations.end() ? 0 : rotation->second, std::move(factors)};
}

Assembly::Assembly(const FloatModel& source, const Settings& settings, const Recipe& recipe)
    : model(source.model.clone()),
      settings_(settings),
      recipe_(recipe),
      context_(kernels::find_isa(settings.run.isa), settings.run.threads) {
  const qdq::Placement placement = settings.place(model.graph(), recipe.choices);
  for (const auto& [node, reason] : placement.float_nodes)
    float_nodes.push_back({node->display_name(), node->op(), reason});
  record_float_nodes(model, placement);
  layers_ = placement.layers;
  quantized_layers = layers_.size();
  qdq::insert_quantizers(model, placement, recipe.activations,
                         settings.reduce_range ? std::optional(calibrate::kReducedLimit) : std::nullopt);
  for (const TableName& table : source.tables) insert_table(table);
  insert_other_weights(!source.half_type);
}

void Assembly::insert_table(const TableName& name) {
  const ir::Value* value = model.find_value(name.value);
  if (!value || !value->constant()) return;
  std::set<std::string> readers;
  for (const ir::Use& use : value->uses()) {
    if (qdq::is_matrix_product(*use.node)) continue;
    if (qdq::choice_for(recipe_.choices, use.node->display_name()).treatment == Treatment::excluded) return;
    readers.insert(use.node->display_name());
  }
  if (readers.empty()) return;
  std::erase_if(float_nodes, [&](const FloatNode& node) { return node.op == "Gather" && readers.contains(node.name); });
  ++quantized_tables;

  const Tensor matrix = qdq::Table{value}.matrix();
  const auto head = name.heads.empty() ? layers_.end() : std::ranges::find(layers_, name.heads[0], &qdq::Layer::name);
  const formats::WeightFormat format =
      head != layers_.end() ? settings_.weight_format(*head, recipe_.choices) : formats::WeightFormat{};
  const bool same_rows = head != layers_.end() && std::ranges::count(recipe_.equalization, head->output().name(),
                                                                     &calibrate::ScaledValue::name) == 0;
  const std::int64_t block_size = settings_.block_size.value_or(formats::BlockFormat{}.block_size);
  if (const auto parts = qdq::choice_for(recipe_.choices, *readers.begin()).parts; !parts.empty()) {
    if (same_rows && qdq::choice_for(recipe_.choices, head->name()).parts == parts) {
      const formats::PartedWeight rows =
          in_parts(context_, head->weight(), head->layout.axis, parts, plan_for(recipe_.weights, head->name()));
      heads_[head->name()] = {rows};
      qdq::insert_table(model, *value, rows[0], restoration_of(recipe_, head->name()));
    } else {
      qdq::insert_table(model, *value, in_parts(context_, matrix, 0, parts, nullptr)[0]);
    }
  } else if (const std::int64_t size = packed_table_blocks(*value, settings_); size > 0) {
    const formats::WeightFormat rows{.type = settings_.weights, .block_size = size};
    qdq::insert_table(model, *value, calibrate::encode_blocks(context_, matrix, 0, rows.block_format()));
  } else if (same_rows && format.type == ElementType::int8 && format.block_size == 0 && format.per_channel &&
             !format.seven_bits) {
    const qdq::LayerPlan& plan = heads_[head->name()] = calibrate::round_to_nearest(context_, *head, format);
    const qdq::QuantizedConstant rows = qdq::rows_of_head(*head->node, std::get<qdq::QuantizedConstant>(plan.weight));
    qdq::insert_table(model, *value, rows, restoration_of(recipe_, head->name()), settings_.runtime().gathers_integers);
  } else if (settings_.has_narrow_weights() && settings_.format == Format::qoperator && !settings_.is_sized() &&
             qdq::takes_blocks(*value, block_size)) {
    qdq::insert_table(model, *value,
                      calibrate::encode_blocks(
                          context_, matrix, 0,
                          formats::WeightFormat{.type = settings_.weights, .block_size = block_size}.block_format()));
  } else {
    qdq::insert_table(model, *value, calibrate::encode_rows(matrix, calibrate::RowUse::gathered), {},
                      settings_.runtime().gathers_integers);
  }
  release_pages(matrix);
}

void Assembly::insert_other_weights(bool may_halve) {
  qdq::WeightInserter inserter(model);
  std::map<std::string, std::optional<std::string>> reasons;  // empty for a node that is no longer float
  for (const ir::Node* node : ir::all_nodes(model.graph())) {
    const std::string name = node->display_name();
    const qdq::NodeChoice choice = qdq::choice_for(recipe_.choices, name);
    const bool is_halved = choice.treatment == Treatment::excluded && choice.halved && may_halve;
    const bool is_narrowed = choice.treatment != Treatment::integer && choice.treatment != Treatment::excluded &&
                             !has_role(*node, qdq::Role::layer);
    if (is_narrowed && node->is("LSTM") && qdq::is_dynamic(choice.treatment) && !qdq::dynamic_lstm_obstacle(*node)) {
      const auto rows = [&](std::size_t index) {
        return calibrate::encode_rows(*node->constant_input(index), calibrate::RowUse::paired);
      };
      qdq::make_dynamic_lstm(model, *node, rows(1), rows(2));
      reasons[name] = std::nullopt;
      ++quantized_layers;
      continue;
    }
    const std::vector<ir::Use> weights = is_halved || is_narrowed ? qdq::weights_of(*node) : std::vector<ir::Use>{};
    if (weights.empty()) continue;
    for (const ir::Use& use : weights) {
      inserter.insert_folded(use,
                             calibrate::encode_along_best_axis(*node->constant_input(use.index),
                                                               is_halved ? ElementType::int16 : ElementType::int8));
    }
    reasons[name] = choice.reason;
    if (is_narrowed) ++(node->is("Gather") ? quantized_tables : quantized_layers);
  }
  for (FloatNode& node : float_nodes) {
    if (const auto found = reasons.find(node.name); found != reasons.end()) node.reason = found->second.value_or("");
  }
  std::erase_if(float_nodes,
                [&](const FloatNode& node) { return reasons.contains(node.name) && !reasons.at(node.name); });
}

void Assembly::insert_weights(qdq::WeightPlan& weights) {
  qdq::WeightInserter inserter(model);
  for (const auto& [name, plan] : heads_) weights.insert_or_assign(name, plan);
  const std::vector<qdq::Layer> layers = std::exchange(layers_, {});
  share_fits(layers, weights);
  for (const qdq::Layer& layer : layers) {
    const std::string name = layer.name(), op = layer.node->op();
    const formats::WeightFormat format = settings_.weight_format(layer, recipe_.choices);
    auto plan = weights.find(name);
    if (const auto parts = qdq::choice_for(recipe_.choices, name).parts; !parts.empty()) {
      qdq::LayerPlan packed{in_parts(context_, layer.weight(), layer.layout.axis, parts, plan_for(weights, name))};
      plan = weights.insert_or_assign(name, std::move(packed)).first;
    } else if (plan == weights.end() || !fits(plan->second, layer, format)) {
      plan = weights.insert_or_assign(name, calibrate::round_to_nearest(context_, layer, format)).first;
      if (settings_.progress) settings_.progress("Rounding weights", &layer - layers.data() + 1, layers.size());
    }
    release_pages(layer.weight());
    if (!inserter.insert(layer, plan->second, settings_.folds(layer)))
      float_nodes.push_back({name, op, "it has no dynamic form, so only its weights are quantized"});
  }
  model.compact();
}

}  // namespace qfuse::pipeline
