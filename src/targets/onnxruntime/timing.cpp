#include "targets/onnxruntime/timing.h"

#include <algorithm>
#include <cmath>

#include "core/shape.h"
#include "ir/op_traits.h"
#include "ir/patterns.h"
#include "ir/queries.h"
#include "qdq/op_table.h"
#include "targets/onnxruntime/layouts.h"
#include "targets/onnxruntime/quick_forms.h"
#include "targets/onnxruntime/rates.h"

namespace qfuse::targets::onnxruntime {
namespace {

/// The Sigmoid or HardSigmoid of a Mul that gates its own input with it, or null.
const ir::Node* gate_of(const ir::Node* node) {
  for (std::size_t index = 0; node && node->is("Mul") && index < 2; ++index) {
    const ir::Node* gate = node->input(index)->producer();
    if (gate && ir::is_any_of(*gate, {"Sigmoid", "HardSigmoid"}) && gate->input(0) == node->input(1 - index) &&
        gate->output()->sole_consumer())
      return gate;
  }
  return nullptr;
}

class Timer {
 public:
  Timer(const TimedGraph& timed, const Rates& rates) : timed_(timed), rates_(rates), layouts_(timed, rates.block) {
    for (const qdq::ChannelRegion& region : qdq::find_channel_regions(timed.graph)) {
      for (const ir::Node* conv : region.depthwise) padded_[conv] = padded_channels(region);
    }
  }

  Timing run() const {
    Timing timing{rates_.run};
    std::unordered_set<const ir::Value*> seen;
    ir::for_each_node(timed_.graph, [&](const ir::Node& node) {
      const double count = layouts_.count_of(node);
      if (count == 0) return;
      const double floats = float_time(node) + reordering_time(node);
      timing.nodes.emplace_back(&node, NodeTime{count * floats, count * (integer_time(node) + transposing_time(node)),
                                                count * dynamic_time(node), count * (floats + loss_as_given(node))});
      for (const ir::Values* values : {&node.inputs(), &node.outputs()}) {
        for (const ir::Value* value : *values) {
          const auto extent = value ? timed_.extents.find(value->name()) : timed_.extents.end();
          if (extent != timed_.extents.end() && seen.insert(value).second)
            timing.crossings.emplace_back(value, crossing_time(*value, extent->second.count));
        }
      }
    });
    return timing;
  }

 private:
  double in_float(const Rate& rate, const Load& load) const { return rates_.call + rate * load; }
  double on_integers(const Rate& rate, const Load& load) const { return rates_.integer_call + rate * load; }

  Load pass_over(const ir::Value* value) const {
    return {.outputs = layouts_.size_of(value), .rows = layouts_.rows_of(value, true)};
  }

  /// `inputs` and `outputs` are the channels that the kernel computes with, for each that the weight has.
  Load conv_load(const ir::Node& conv, double inputs = 1, double outputs = 1) const {
    const Shape& weight = layouts_.shape_of(conv.input(1));
    if (weight.size() < 3) return {};
    const double pixels = layouts_.rows_of(conv.is("Conv") ? conv.output() : conv.input(0), true);
    const auto rows = pixels * static_cast<double>(element_count(weight, 2, weight.size()) * conv.integer("group", 1));
    return {pixels * layouts_.size_of(conv.input(1)) * inputs * outputs, layouts_.size_of(conv.output()) * outputs,
            rows * static_cast<double>(weight[1]) * inputs, rows};
  }

  /// How much whole blocks enlarge an axis of the weight.
  double padding_of(const ir::Node& conv, std::size_t axis) const {
    const std::int64_t channels = std::max<std::int64_t>(layouts_.shape_of(conv.input(1)).at(axis), 1);
    return static_cast<double>(round_up(channels, rates_.block)) / static_cast<double>(channels);
  }

  /// Of the Gather that a depth multiplier becomes.
  double repeating_time(const ir::Node& conv) const {
    const auto multiplier = static_cast<double>(depth_multiplier(conv));
    const Load load{.outputs = multiplier * layouts_.size_of(conv.input(0))};
    return multiplier > 1 ? in_float(rates_.copy, load) + in_float(rates_.reorder, load) : 0;
  }

  double float_conv_time(const ir::Node& conv) const {
    switch (layouts_.kind_of(conv)) {
      case ConvKind::blocked:
        return in_float(rates_.blocked_conv, conv_load(conv, padding_of(conv, 1), padding_of(conv, 0)));
      case ConvKind::depthwise:
        return in_float(rates_.blocked_depthwise, conv_load(conv, 1, padding_of(conv, 0))) + repeating_time(conv);
      case ConvKind::stem: return in_float(rates_.stem_conv, conv_load(conv, 1, padding_of(conv, 0)));
      case ConvKind::plain: break;
    }
    return in_float(rates_.plain_conv, conv_load(conv));
  }

  double integer_conv_time(const ir::Node& conv) const {
    constexpr std::int64_t kAlignment = 4;  // of the channels, for the kernel that needs no copy of its input
    const Shape& weight = layouts_.shape_of(conv.input(1));
    if (weight.size() < 3 || weight[0] == 0) return 0;
    if (qdq::is_depthwise(conv) || depth_multiplier(conv) > 1) {
      const std::int64_t channels = padded_.contains(&conv) ? padded_.at(&conv) : weight[0];
      const Load load = conv_load(conv, 1, static_cast<double>(channels) / static_cast<double>(weight[0]));
      return on_integers(channels % kDepthwiseChannels == 0 ? rates_.integer_depthwise : rates_.integer_odd_depthwise,
                         load) +
             repeating_time(conv);
    }
    if (conv.integer("group", 1) > 1 || weight[1] % kAlignment != 0 || weight[0] % kAlignment != 0)
      return on_integers(rates_.integer_gemm_conv, conv_load(conv, 1, group_padding_of(conv)));
    return on_integers(rates_.integer_conv, conv_load(conv, 1, group_padding_of(conv)));
  }

  /// The integer kernels compute whole vectors of each group's outputs.
  double group_padding_of(const ir::Node& conv) const {
    const std::int64_t outputs =
        std::max<std::int64_t>(layouts_.shape_of(conv.input(1))[0] / conv.integer("group", 1), 1);
    return static_cast<double>(round_up(outputs, rates_.block)) / static_cast<double>(outputs);
  }

  /// Of M x K by K x N, the three sizes multiply to the square of the work.
  Load product_load(const ir::Node& node) const {
    const double left = layouts_.size_of(node.input(0)), right = layouts_.size_of(node.input(1)),
                 outputs = layouts_.size_of(node.output());
    const Shape& shape = layouts_.shape_of(node.input(0));
    const Tensor* weight = node.constant_input(1);
    const Shape depth = weight && weight->rank() == 2 ? Shape{weight->shape()[0]} : shape;
    const double work = node.is("MatMul") && !depth.empty() ? outputs * static_cast<double>(depth.back())
                                                            : std::sqrt(left * right * outputs);
    return {work, outputs, right, left};
  }

  /// The recurrence reads its weights again at each step.
  Load recurrent_load(const ir::Node& node) const {
    const Shape& input = layouts_.shape_of(node.input(0));
    const double rows = layouts_.rows_of(node.input(0), false), first = layouts_.size_of(node.input(1)),
                 second = layouts_.size_of(node.input(2));
    return {rows * (first + second), rows * layouts_.rows_of(node.input(1), false),
            first + second * (input.empty() ? 1 : static_cast<double>(input[0]))};
  }

  Load window_load(const ir::Node& pool) const {
    Load load = pass_over(pool.output());
    load.work = load.outputs * static_cast<double>(element_count(pool.attribute("kernel_shape", Shape{})));
    return load;
  }

  Load copy_load(const ir::Node& node) const {
    Load load;
    for (const ir::Value* output : node.outputs()) load.outputs += layouts_.size_of(output);
    return load;
  }

  bool broadcasts(const ir::Node& node) const {
    const auto is_repeated = [&](const ir::Value* input) {
      return layouts_.size_of(input) > 1 && layouts_.size_of(input) < layouts_.size_of(node.output());
    };
    return std::ranges::any_of(node.inputs(), is_repeated);
  }

  /// Whether the Conv before it computes it on the way.
  bool joins_conv(const ir::Node& node) const {
    const auto is_open = [&](const ir::Value* input) {
      return input && input->produced_by("Conv") && input->sole_consumer();
    };
    if (node.is("Add")) return layouts_.reads_blocks(node) && std::ranges::any_of(node.inputs(), is_open);
    if (node.is("Mul")) return is_open(node.input(0)) && node.constant_input(1);
    const ir::Node* sum = node.is("Relu") ? node.input(0)->produced_by("Add") : nullptr;
    return ir::is_any_of(node, {"Relu", "Clip", "LeakyRelu"}) && (is_open(node.input(0)) || (sum && joins_conv(*sum)));
  }

  double float_time(const ir::Node& node) const {
    if (node.is("Conv")) return float_conv_time(node);
    if (node.is("ConvTranspose")) return in_float(rates_.conv_transpose, conv_load(node));
    if (ir::is_any_of(node, {"MatMul", "Gemm", "Einsum"})) return in_float(rates_.matmul, product_load(node));
    if (ir::is_any_of(node, {"LSTM", "GRU", "RNN"}))
      return in_float(rates_.matmul, recurrent_load(node)) + gates_time(node);
    if (ir::is_fused_attention(node)) return attention_time(node);
    if (joins_conv(node) || gate_of(&node)) return 0;
    const Load pass = pass_over(node.output());
    const bool is_gate = node.output() && gate_of(node.output()->sole_consumer()) == &node;
    if (node.is("HardSwish") || (is_gate && node.is("HardSigmoid"))) return rates_.hard_swish * pass;
    if (is_gate) return in_float(rates_.silu, pass);
    if (ir::is_any_of(node, {"MaxPool", "AveragePool"}))
      return in_float(layouts_.reads_blocks(node) ? rates_.pool : rates_.plain_pool, window_load(node));
    if (node.is("Resize")) return in_float(layouts_.reads_blocks(node) ? rates_.resize : rates_.interpolation, pass);
    if (node.op().starts_with("Reduce") || node.op().starts_with("Global") || node.op().starts_with("Arg"))
      return in_float(rates_.reduction, pass_over(node.input(0)));
    if (has_trait(node, ir::kReshapes | ir::kCopies) || node.is("Shape") || !node.subgraphs().empty())
      return rates_.call;
    if (ir::is_any_of(node, {"Transpose", "DepthToSpace", "SpaceToDepth"})) return in_float(rates_.transpose, pass);
    if (has_trait(node, ir::kSelects | ir::kRepeats | ir::kMerges | ir::kPads))
      return in_float(rates_.copy, copy_load(node));
    if (node.op().ends_with("Softmax") || has_trait(node, ir::kCentres | ir::kNormalizesRows))
      return in_float(rates_.costly, {.outputs = pass.outputs, .rows = layouts_.rows_of(node.output(), false)});
    if (ir::is_any_of(
            node, {"Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Log", "Elu", "Softplus", "Mish", "Sin", "Cos", "PRelu"}))
      return in_float(rates_.smooth, pass);
    return in_float(rates_.arithmetic, pass);
  }

  /// Each token meets about as many as there are, in two products, and the heads are split and joined.
  double attention_time(const ir::Node& node) const {
    const Shape& shape = layouts_.shape_of(node.output());
    const double size = layouts_.size_of(node.output()), tokens = shape.size() > 1 ? static_cast<double>(shape[1]) : 1;
    const double rows = layouts_.rows_of(node.output(), false) * static_cast<double>(node.integer("num_heads", 1));
    return in_float(rates_.matmul, {.work = 2 * size * tokens}) +
           rates_.costly * Load{.outputs = rows * tokens, .rows = rows} + rates_.transpose * Load{.outputs = 4 * size};
  }

  double gates_time(const ir::Node& recurrent) const {
    constexpr double kCalls = 12;  // it sets up as much as so many other ops do
    return kCalls * rates_.call + rates_.smooth * recurrent_load(recurrent);
  }

  double integer_time(const ir::Node& node) const {
    if (node.is("Conv")) return integer_conv_time(node);
    if (node.is("MatMul") || node.is("Gemm")) return on_integers(rates_.integer_matmul, product_load(node));
    const Load pass = pass_over(node.output());
    if (node.is("ConvTranspose"))
      return float_time(node) + in_float(rates_.dequantize, pass_over(node.input(0))) + in_float(rates_.quantize, pass);
    if (has_role(node, qdq::Role::clamp)) return 0;
    if ((node.is("Add") || node.is("Mul")) && broadcasts(node)) return in_float(rates_.integer_scaling, pass);
    if (node.is("Add") || node.is("HardSigmoid")) return in_float(rates_.integer_add, pass);
    if (node.is("Mul")) return in_float(rates_.integer_mul, pass);
    if (node.is("HardSwish")) return in_float(rates_.integer_add, pass) + in_float(rates_.integer_mul, pass);
    if (ir::is_any_of(node, {"Sigmoid", "LeakyRelu", "Concat"})) return on_integers(rates_.integer_table, pass);
    if (node.is("GlobalAveragePool")) return on_integers(rates_.integer_average, pass_over(node.input(0)));
    if (ir::is_any_of(node, {"MaxPool", "AveragePool"})) return on_integers(rates_.integer_pool, window_load(node));
    if (node.is("Resize")) return on_integers(rates_.integer_resize, pass);
    return has_trait(node, ir::kReshapes) ? rates_.call : in_float(rates_.integer_transpose, copy_load(node));
  }

  double dynamic_time(const ir::Node& node) const {
    if (node.is("LSTM")) return on_integers(rates_.integer_matmul, recurrent_load(node)) + gates_time(node);
    if (!node.is("MatMul") && !node.is("Gemm")) return 0;
    const Load input = pass_over(node.input(0));
    return integer_time(node) + in_float(rates_.reduction, input) + 2 * in_float(rates_.arithmetic, input) +
           in_float(rates_.quantize, input) + in_float(rates_.arithmetic, pass_over(node.output()));
  }

  /// A result leaves its blocks once for all the readers that take none.
  double reordering_time(const ir::Node& node) const {
    const ir::Value *input = node.input(0), *output = node.output();
    double time =
        layouts_.reads_blocks(node) && !layouts_.is_blocked(input) ? in_float(rates_.reorder, pass_over(input)) : 0;
    const auto takes_blocks = [&](const ir::Use& use) {
      return layouts_.reads_blocks(*use.node) || use.node->is("Shape");
    };
    if (layouts_.is_blocked(output) &&
        (output->is_graph_output() || !std::ranges::all_of(output->uses(), takes_blocks)))
      time += in_float(rates_.reorder, pass_over(output));
    return time;
  }

  double transposing_time(const ir::Node& node) const {
    const ir::Value* input = node.input(0);
    const bool changes = layouts_.is_channels_last(input) != layouts_.is_channels_last(node.output());
    return changes && !node.is("Transpose") ? in_float(rates_.integer_transpose, pass_over(input)) : 0;
  }

  double loss_as_given(const ir::Node& node) const {
    if (depth_multiplier(node) > 1) return in_float(rates_.plain_conv, conv_load(node)) - float_time(node);
    if (!timed_.was_written_out(node)) return 0;
    // An Add, a Clip, a Mul and a Div, outside the blocks.
    const Load pass = pass_over(node.output());
    return 4 * in_float(rates_.arithmetic, pass) + 2 * in_float(rates_.reorder, pass) - float_time(node);
  }

  /// A factor for each channel, as equalization adds it, leaves an image in the layout that it has.
  CrossingTime crossing_time(const ir::Value& value, double count) const {
    const Load pass = pass_over(&value);
    const auto scales = [](const ir::Node* node) { return node && node->is("Mul") && node->constant_input(1); };
    const double layout = (layouts_.is_channels_last(&value) ? in_float(rates_.integer_transpose, pass) : 0) +
                          (layouts_.is_blocked(&value) ? in_float(rates_.reorder, pass) : 0);
    const ir::Node* producer = value.producer();
    const bool gives_floats = producer && (producer->is("MatMul") || producer->is("Gemm"));
    return {
        count * (in_float(rates_.quantize, pass) + (scales(producer) ? 0 : layout)),
        gives_floats ? 0 : count * (in_float(rates_.dequantize, pass) + (scales(value.sole_consumer()) ? 0 : layout))};
  }

  const TimedGraph& timed_;
  const Rates& rates_;
  Layouts layouts_;
  std::unordered_map<const ir::Node*, std::int64_t> padded_;  // the channels of depthwise Convs
};

}  // namespace

Timing timing_of(const TimedGraph& timed, std::string_view isa) { return Timer(timed, rates_for(isa)).run(); }

}  // namespace qfuse::targets::onnxruntime
