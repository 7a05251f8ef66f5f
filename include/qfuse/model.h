#pragma once

#include <filesystem>
#include <memory>

namespace qfuse {

struct SaveOptions {
  /// Puts the weights in a second file beside the model. A model of 2 GB or more gets that anyway.
  bool external_data = false;
};

/// An ONNX model. It never changes, so copies are cheap and threads may share it.
class Model {
 public:
  /// Throws InputError for a file that is missing or malformed. External data is mapped into memory, so while
  /// the model or anything made from it lives, that file may be replaced or deleted, but not changed in place.
  static Model load(const std::filesystem::path& path);

  /// Replaces the file whole or not at all.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

 private:
  friend struct ModelAccess;
  struct Contents;

  explicit Model(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace qfuse
