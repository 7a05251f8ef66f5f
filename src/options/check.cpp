#include "options/check.h"

#include "core/element_type.h"
#include "formats/weight_format.h"
#include "kernels/isa.h"
#include "targets/target.h"

namespace qfuse::options {

void check(const RunOptions& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail_input("threads: expected a number from 0 to {}, found {}", kMostThreads, options.threads);
  }
  kernels::find_isa(options.isa);
}

namespace {

void check_weight_type(ElementType type, const QuantizeOptions& options) {
  const formats::NumberFormat& number = formats::number_format(type);
  const targets::TargetSpec& target = targets::spec_of(options.target);
  if (!target.takes_weights(type)) fail_input("weights: the target {} takes no {} weights", target.name, type);
  if (options.activations == ElementType::int8 && type == ElementType::uint8)
    fail_input("weights: runtimes have no kernel for uint8 weights with int8 activations");
  if (options.mode == Mode::calibrated &&
      is_floating(type) != is_floating(options.activations.value_or(ElementType::int8)))
    fail_input(
        "weights: a kernel takes float8 for both operands or for neither, so give --weights and --activations alike");
  if (is_floating(type) &&
      (options.mode == Mode::dynamic || options.block_size || options.max_size || options.format != Format::qdq))
    fail_input("weights: float8 has no dynamic mode, blocks or max-size, and only the format qdq");
  if (type == ElementType::int16 && options.activations != ElementType::uint16)
    fail_input("weights: int16 needs uint16 activations");
  if (target.blocks.define_narrow && number.is_narrow() &&
      (options.mode != Mode::weights || options.per_tensor_weights))
    fail_input("weights: the target {} takes {} only with --mode weights, and in blocks", target.name, type);
  if (number.first_opset >= formats::kFirstBlockedOpset && options.max_opset && *options.max_opset < number.first_opset)
    fail_input("opset: {} weights need {} or more", type, number.first_opset);
}

void check_weights(const QuantizeOptions& options) {
  check_weight_type(options.weights, options);
  for (const NodeRule& rule : options.nodes) check_weight_type(rule.weights.value_or(options.weights), options);
  if (formats::number_format(options.weights).is_narrow() && options.mode == Mode::dynamic)
    fail_input("weights: dynamic quantization takes no {} weights", options.weights);
  if (options.seven_bit_weights && (options.weights != ElementType::int8 || options.block_size))
    fail_input("seven-bit-weights: it needs int8 weights without blocks");
  if (!options.block_size) return;
  if (options.mode != Mode::weights || options.per_tensor_weights)
    fail_input("block-size: it needs --mode weights, and no --per-tensor-weights");
  if (!formats::is_packable_block_size(*options.block_size))
    fail_input("block-size: expected 16, 32, 64, 128 or 256, found {}", *options.block_size);
  const targets::TargetSpec& target = targets::spec_of(options.target);
  if (*options.block_size < target.blocks.least_size || *options.block_size > target.blocks.greatest_size)
    fail_input("block-size: the target {} takes {} to {}", target.name, target.blocks.least_size,
               target.blocks.greatest_size);
  if (target.blocks.define_narrow && !formats::number_format(options.weights).is_narrow())
    fail_input("block-size: the target {} takes blocks only for {} weights", target.name, formats::format_names(true));
  if (options.max_opset && *options.max_opset < formats::kFirstBlockedOpset)
    fail_input("opset: blocks need {} or more", formats::kFirstBlockedOpset);
}

void check_size(const QuantizeOptions& options) {
  const bool is_narrow = formats::number_format(options.weights).is_narrow();
  if (!options.max_size) {
    if (!options.odd_bits && !is_narrow) fail_input("no-odd-bits: it needs --max-size, or int4 weights");
    return;
  }
  if (!(*options.max_size > 0 && std::isfinite(*options.max_size)))
    fail_input("max-size: expected a number of megabytes above 0, found {}", *options.max_size);
  if (options.mode != Mode::weights) fail_input("max-size: it quantizes only weights, and takes no other --mode");
  const targets::TargetSpec& target = targets::spec_of(options.target);
  if (target.rounds_every_op())
    fail_input("max-size: the target {} takes no model with float activations", target.name);
  if (options.max_opset && *options.max_opset < formats::kFirstBlockedOpset)
    fail_input("opset: max-size needs {} or more", formats::kFirstBlockedOpset);
  for (const auto& [name, is_set] : {std::pair{"weights uint8", options.weights == ElementType::uint8},
                                     {"format fake-quant", options.format == Format::fake_quant},
                                     {"block-size", options.block_size.has_value()},
                                     {"per-tensor-weights", options.per_tensor_weights},
                                     {"max-growth", options.max_growth.has_value()},
                                     {"max-drop", options.max_drop.has_value()},
                                     {"min-integer", options.min_integer != 0}}) {
    if (is_set) fail_input("{}: it cannot be used with max-size", name);
  }
}

void check_mode(const QuantizeOptions& options, bool has_data) {
  if (options.mode == Mode::calibrated) {
    if (!has_data) fail_input("mode: static needs data");
    return;
  }
  if (const char* name = option_for_static_mode(options)) fail_input("{}: it needs static mode, with data", name);
  if (options.mode != Mode::dynamic) return;
  if (options.format == Format::fake_quant) fail_input("format: dynamic quantization has no fake-quant form");
  if (options.max_opset == 10) fail_input("opset: dynamic quantization needs 11 or more");
}

void check_activations(const QuantizeOptions& options) {
  const targets::TargetSpec& target = targets::spec_of(options.target);
  const ElementType type = options.activations.value_or(target.activation_types[0]);
  const bool wide = type == ElementType::uint16 || type == ElementType::int16;
  if (!is_8_bit(type) && !wide && type != ElementType::float8e4m3fn)
    fail_unsupported("activations: expected uint8, int8, uint16, int16 or float8, found {}", type);
  if (is_floating(type) && options.integer_io) fail_input("integer-io: it needs integer activations");
  if (!target.takes_activations(type) && !(wide && target.emulates_16_bits))
    fail_input("activations: the target {} takes no {} activations", target.name, type);
  if (wide && options.format == Format::qoperator) fail_input("format: no fused op takes {} activations", type);
  if (wide && options.max_opset && *options.max_opset < formats::kFirstBlockedOpset)
    fail_input("opset: {} activations need {} or more", type, formats::kFirstBlockedOpset);
  if (options.reduce_range && (options.symmetric || type != ElementType::uint8 || options.integer_io))
    fail_input("reduce-range: it needs asymmetric uint8 activations, and float inputs and outputs");
}

void check_target(const QuantizeOptions& options) {
  const targets::TargetSpec& target = targets::spec_of(options.target);
  if (!options.pair_rule && (options.weights != ElementType::int8 || options.seven_bit_weights))
    fail_input("no-pair-rule: it needs int8 weights of the full range");
  if (target.integer_ops) return;
  if (target.weights_only && options.mode != Mode::weights)
    fail_input("mode: the target {} quantizes only weights", target.name);
  if (target.weights_only && (options.per_tensor_weights || options.format == Format::fake_quant ||
                              options.max_opset.value_or(formats::kFirstBlockedOpset) < formats::kFirstBlockedOpset))
    fail_input("target: {} packs weights in blocks, so it takes no --per-tensor-weights, fake-quant or opset under 21",
               target.name);
  if (options.mode == Mode::dynamic)
    fail_input("target: {} has no dynamic quantization, so it needs data", target.name);
  if (options.mode == Mode::weights && target.rounds_every_op())
    fail_input("mode: the target {} needs static mode, with data", target.name);
  if (options.format == Format::qoperator && !target.weights_only)
    fail_input("format: the target {} takes no qoperator model", target.name);
  if (options.reduce_range) fail_input("reduce-range: the target {} takes no Clip on integers", target.name);
}

void check_guard(const QuantizeOptions& options, bool has_data) {
  if (const char* name = has_data ? nullptr : option_that_needs_data(options)) fail_input("{}: it needs data", name);
  if (!std::isfinite(options.min_sqnr.value_or(0))) fail_input("min-sqnr: expected a finite number");
  if (!(options.min_integer >= 0 && options.min_integer <= 1))
    fail_input("min-integer: expected a share from 0 to 1, found {}", options.min_integer);
  if (!(options.max_growth.value_or(0) >= 0)) fail_input("max-growth: expected a share of 0 or more");
  if (options.max_growth && !formats::number_format(options.weights).is_narrow())
    fail_input("max-growth: it needs {} weights", formats::format_names(true));
  if (!(options.max_drop.value_or(0) >= 0)) fail_input("max-drop: expected a number of 0 or more");
  const int scores = (options.labels.empty() ? 0 : 1) + (options.metric ? 1 : 0);
  if (options.max_drop && scores != 1) fail_input("max-drop: it needs either labels or a metric");
  if (!options.max_drop && scores > 0) fail_input("labels and a metric serve only max-drop, which is not set");
  for (const TensorRule& rule : options.tensors) {
    if (!(rule.min < rule.max && std::isfinite(rule.max - rule.min)))
      fail_input("tensor \"{}\": expected a finite min under its max", rule.name);
  }
}

}  // namespace

const char* option_for_static_mode(const QuantizeOptions& options) {
  if (options.method != Method::automatic) return "method";
  if (options.activations.value_or(ElementType::uint8) != ElementType::uint8) return "activations";
  if (options.symmetric) return "symmetric";
  if (options.reduce_range) return "reduce-range";
  if (options.integer_io) return "integer-io";
  return options.tensors.empty() ? nullptr : "tensors";
}

const char* option_that_needs_data(const QuantizeOptions& options) {
  if (options.min_sqnr) return "min-sqnr";
  if (options.max_drop) return "max-drop";
  if (options.min_integer != QuantizeOptions{}.min_integer) return "min-integer";
  if (options.max_growth) return "max-growth";
  return options.effort == Effort::best ? "effort best" : nullptr;
}

void check(const QuantizeOptions& options, bool has_data) {
  check(options.run);
  check_size(options);
  check_target(options);
  check_mode(options, has_data);
  check_weights(options);
  check_guard(options, has_data);
  check_activations(options);
  if (!(options.time_limit.value_or(1) > 0))
    fail_input("time-limit: expected a number of seconds above 0, found {}", options.time_limit.value_or(0));
  if (!(options.percentile > 50 && options.percentile <= 100)) {
    fail_input("percentile: expected a number above 50 and up to 100, found {}", options.percentile);
  }
  if (options.max_opset == 10 && options.format == Format::fake_quant) {
    fail_unsupported("opset: ONNX Runtime needs 11 or more to load a fake-quant model, because it rounds the biases");
  }
  if (options.max_opset && *options.max_opset < 10) {
    fail_input("opset: expected 10 or more, where QuantizeLinear begins, found {}", *options.max_opset);
  }
}

}  // namespace qfuse::options
