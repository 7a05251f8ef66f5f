#include "api/options.h"

#include "core/element_type.h"
#include "kernels/isa.h"

namespace qfuse {

void check(const RunOptions& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail_input("threads: expected a number from 0 to {}, found {}", kMostThreads, options.threads);
  }
  kernels::find_isa(options.isa);
}

void check(const QuantizeOptions& options) {
  check(options.run);
  if (!is_8_bit(options.activations))
    fail_unsupported("activations: expected uint8 or int8, found {}", options.activations);
  if (!is_8_bit(options.weights)) fail_unsupported("weights: expected int8 or uint8, found {}", options.weights);
  if (options.activations == ElementType::int8 && options.weights == ElementType::uint8) {
    fail_input("weights: runtimes have no kernel for uint8 weights with int8 activations");
  }
  if (options.reduce_range && (options.symmetric || options.activations != ElementType::uint8 || options.integer_io)) {
    fail_input("reduce-range: it needs asymmetric uint8 activations, and float inputs and outputs");
  }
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

}  // namespace qfuse
