#include "io/test_data.h"

#include "io/files.h"
#include "io/proto.h"

namespace qfuse::io {

Tensor load_tensor(const std::filesystem::path& path) {
  try {
    onnx::TensorProto proto;
    if (!proto.ParseFromString(InputFile(path).read_all())) fail_input("expected a serialized tensor");
    if (!is_numeric(proto)) fail_unsupported("only tensors of numbers are supported");
    return read_tensor(proto, path.parent_path());
  } catch (...) {
    rethrow_in(path.string());
  }
}

}  // namespace qfuse::io
