#include "qdq/data_flow.h"

#include "core/element_type.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::qdq {

bool steers(const ir::Use& use) {
  return use.index > 0 && (use.node->is("Resize") || use.node->is("Clip") || use.node->is("Pad"));
}

bool is_data_port(const ir::Value& value) {
  return is_float32(value) && !value.constant() && std::ranges::none_of(value.uses(), steers);
}

bool computes_floats(const ir::Node& node) {
  if (is_quantize(node) || is_dequantize(node) || node.is("Identity") || !node.subgraphs().empty()) return false;
  return std::ranges::any_of(node.outputs(), [](const ir::Value* output) {
    return output && (is_floating(output->type.element) || output->type.element == ElementType::undefined);
  });
}

}  // namespace qfuse::qdq
