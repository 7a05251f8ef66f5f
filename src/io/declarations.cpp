#include "io/declarations.h"

#include "io/proto.h"

namespace qfuse::io {

void forget_declared_shape(ir::Model& model, const ir::Value& value) {
  onnx::ValueInfoProto info;
  if (!info.ParseFromString(value.declaration.bytes) || !info.type().has_tensor_type()) return;
  info.mutable_type()->mutable_tensor_type()->clear_shape();
  model.edit(value).declaration = {info.SerializeAsString()};
}

}  // namespace qfuse::io
