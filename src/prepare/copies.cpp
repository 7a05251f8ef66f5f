#include "prepare/copies.h"

#include "io/functions.h"
#include "io/onnx_file.h"
#include "ir/queries.h"
#include "runtime/fold_constants.h"
#include "runtime/ops/random.h"
#include "runtime/registry.h"

namespace qfuse::prepare {

void tidy_with_types(ir::Model& model) {
  runtime::tidy(model);
  io::infer_types(model);
  runtime::tidy(model);
}

ir::Model executable(const ir::Model& model) {
  ir::Model copy = model.clone();
  io::expand_functions(copy, [](const ir::Node& node) { return runtime::find_op(node) != nullptr; });
  return copy;
}

ir::Model repeatable(const ir::Model& model) {
  ir::Model copy = executable(model);
  ir::for_each_node(copy.graph(), [&](const ir::Node& node) {
    if (!ir::draws_random_numbers(node)) return;
    ir::Attributes attributes = node.spec().attributes;
    attributes[runtime::kPinnedTo] = node.display_name();
    copy.set_attributes(node, std::move(attributes));
  });
  return copy;
}

}  // namespace qfuse::prepare
