#include "qfuse/model.h"
#include "io/model_access.h"
#include "io/onnx_file.h"

namespace qfuse {
namespace {

std::vector<std::string> names_of(const ir::Values& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &ir::Value::name);
  return names;
}

}  // namespace

Model Model::load(const std::filesystem::path& path) { return ModelAccess::wrap(io::load_model(path), path.string()); }

Model Model::from_bytes(std::span<const std::byte> bytes) {
  const std::string name = "the model";
  try {
    return ModelAccess::wrap(io::decode_model(bytes), name);
  } catch (...) {
    rethrow_in(name);
  }
}

std::vector<std::byte> Model::to_bytes() const {
  return io::encode_model(contents_->older_form ? *contents_->older_form : contents_->model);
}

std::vector<std::string> Model::input_names() const { return names_of(contents_->model.graph().inputs()); }

std::vector<std::string> Model::output_names() const { return names_of(contents_->model.graph().outputs()); }

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  io::save_model(contents_->older_form ? *contents_->older_form : contents_->model, path, options.external_data);
}

}  // namespace qfuse
