#include "qfuse/model.h"
#include "io/model_access.h"
#include "io/onnx_file.h"
#include "ir/queries.h"

namespace qfuse {

Model Model::load(const std::filesystem::path& path) { return ModelAccess::wrap(io::load_model(path), path.string()); }

Model Model::from_bytes(std::span<const std::byte> bytes) {
  const std::string name = "the model";
  try {
    return ModelAccess::wrap(io::decode_model(bytes), name);
  } catch (...) {
    rethrow_in(name);
  }
}

std::vector<std::byte> Model::to_bytes() const { return io::encode_model(ModelAccess::stored(*this)); }

std::vector<std::string> Model::input_names() const { return ir::value_names(contents_->model.graph().inputs()); }

std::vector<std::string> Model::output_names() const { return ir::value_names(contents_->model.graph().outputs()); }

std::optional<std::filesystem::path> Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  return io::save_model(ModelAccess::stored(*this), path, options.external_data);
}

}  // namespace qfuse
