#pragma once

#include <mutex>

#include "folders/reader.h"
#include "qfuse/folder.h"

namespace qfuse {
namespace folders {

class Layout;

/// Finding the layout loads every graph, so it is done once.
struct LazyLayout {
  std::mutex mutex;
  std::shared_ptr<const Layout> layout;
};

}  // namespace folders

struct Folder::Contents {
  std::string name;  // for messages
  std::filesystem::path root;
  std::vector<std::filesystem::path> files;  // relative to the root, and sorted
  std::map<std::string, Model> quantized;    // in place of those files
  std::shared_ptr<folders::LazyLayout> layout = std::make_shared<folders::LazyLayout>();
};

/// The library's own way into a Folder.
struct FolderAccess {
  using Contents = Folder::Contents;
  static const Contents& contents(const Folder& folder) { return *folder.contents_; }
  static Folder wrap(Contents contents) { return Folder(std::make_shared<Contents>(std::move(contents))); }
};

namespace folders {

bool has_file(const Folder& folder, const std::filesystem::path& file);

/// As in "onnx/model_quantized.onnx".
std::filesystem::path with_suffix(std::filesystem::path graph, const std::string& suffix);

/// A JSON object of the folder's. Empty if there is no such file.
Json read_config(const Folder& folder, const std::filesystem::path& file);

/// The number at a JSON pointer, or the first of a list there.
std::optional<std::int64_t> integer_at(const Json& config, const std::string& pointer);

}  // namespace folders
}  // namespace qfuse
