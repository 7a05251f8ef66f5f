#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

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

  /// Copies what it needs. Throws InputError for bytes that are malformed, or refer to external data.
  static Model from_bytes(std::span<const std::byte> bytes);

  /// Replaces the file whole or not at all, and with it the external data that was saved for it. Returns the file
  /// with the weights, if they have their own.
  std::optional<std::filesystem::path> save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

  /// Throws UnsupportedError for a model of 2 GB or more, which only save() can write.
  std::vector<std::byte> to_bytes() const;

  /// In the graph's order. An input that has an initializer is a constant, and is not listed.
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

 private:
  friend struct ModelAccess;
  struct Contents;

  explicit Model(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace qfuse
