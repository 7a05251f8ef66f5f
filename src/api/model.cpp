#include "api/model_access.h"
#include "io/onnx_file.h"
#include "qfuse/qfuse.h"

namespace qfuse {

std::string_view version() { return QFUSE_VERSION; }

Model Model::load(const std::filesystem::path& path) { return ModelAccess::wrap(io::load_model(path), path.string()); }

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  io::save_model(contents_->older_form ? *contents_->older_form : contents_->model, path, options.external_data);
}

}  // namespace qfuse
