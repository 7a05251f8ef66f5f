#include "pipeline/sized/checkpoints.h"

#include <re2/re2.h>

#include "io/onnx_file.h"
#include "pipeline/guard/policy.h"

namespace qfuse::pipeline {

namespace fs = std::filesystem;

fs::path Checkpoints::path_of(const std::string& name) const {
  return folder_ / text("{:016x}-{}.checkpoint", key_, name);
}

// The file is an ONNX model whose outputs are constants.
std::optional<Checkpoints::Tensors> Checkpoints::load(const std::string& name) const {
  std::error_code ignored;
  if (folder_.empty() || !fs::exists(path_of(name), ignored)) return std::nullopt;
  const ir::Model model = io::load_model(path_of(name));
  Tensors tensors;
  for (const ir::Value* output : model.graph().outputs()) {
    if (!output->constant()) fail_input("{}: expected a checkpoint, found another model", path_of(name).string());
    tensors[output->name()] = *output->constant();
  }
  return tensors;
}

void Checkpoints::save(const std::string& name, const Tensors& tensors) {
  if (folder_.empty()) return;
  const Clock::time_point start = Clock::now();
  std::error_code error;
  // It holds what the model makes of the user's data.
  if (fs::create_directory(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  if (error) fail_input("work-folder: {} cannot be made: {}", folder_.string(), error.message());
  ir::Model model;
  model.opsets[""] = io::kOldestWorkingOpset;
  ir::Values outputs;
  for (const auto& [key, tensor] : tensors) outputs.push_back(model.add_constant(key, tensor));
  model.set_graph_outputs(model.graph(), outputs);
  io::save_model(model, path_of(name));
  due_ = std::max(due_, start) + (Clock::now() - start) * policy::kTimePerCheckpoint;
}

bool Checkpoints::is_due() const { return !folder_.empty() && Clock::now() >= due_; }

void remove_checkpoints(const fs::path& folder) {
  std::error_code ignored;
  bool found = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (RE2::FullMatch(entry.path().filename().string(), R"([0-9a-f]{16}-\w+\.checkpoint(\.\d+)?(\.data)?)"))
      found |= fs::remove(entry.path(), ignored);
  }
  if (found && fs::is_directory(fs::symlink_status(folder, ignored))) fs::remove(folder, ignored);
}

}  // namespace qfuse::pipeline
