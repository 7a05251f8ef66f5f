// Reading files with clear errors, and writing them whole or not at all.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "core/error.h"

namespace qfuse::io {

/// An error from `step` gets the path in front.
template <class Step>
auto at_path(const std::filesystem::path& path, Step step) {
  try {
    return step();
  } catch (...) {
    rethrow_in(path.string());
  }
}

/// Whether the path is the folder, or below it. Both are canonical.
bool lies_in(const std::filesystem::path& path, const std::filesystem::path& folder);

/// The same, or the path is a blob in the Hugging Face cache, to which the links of a snapshot lead.
bool belongs_to_folder(const std::filesystem::path& path, const std::filesystem::path& folder);

/// Bytes read from front to back.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  /// Throws InputError if fewer are left.
  virtual void read(void* buffer, std::size_t size) = 0;
  virtual std::uint64_t size() const = 0;
};

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// Its errors leave it to the caller to name the file.
class InputFile : public ByteStream {
 public:
  explicit InputFile(const std::filesystem::path& path);

  void read(void* buffer, std::size_t size) override;
  std::uint64_t size() const override { return size_; }
  std::string read_all();
  void seek(std::uint64_t offset);

  /// For code that reads or maps the file by itself.
  int descriptor() const;

 private:
  std::unique_ptr<std::FILE, FileCloser> file_;
  std::uint64_t size_ = 0;
};

/// A whole file, or all that comes through a pipe. Its errors leave it to the caller to name the file.
std::string read_file(const std::filesystem::path& path);

/// A free name beside `target`, from which commit() moves a file or folder into place in one step. Without a
/// commit, what was written there is removed.
class StagedPath {
 public:
  explicit StagedPath(const std::filesystem::path& target);
  StagedPath(const StagedPath&) = delete;
  StagedPath& operator=(const StagedPath&) = delete;
  ~StagedPath();

  const std::filesystem::path& path() const { return staged_; }
  const std::filesystem::path& target() const { return target_; }
  void commit();
  /// The same for a folder in place of another, which is then removed.
  void exchange();

 private:
  std::filesystem::path target_;
  std::filesystem::path staged_;
};

/// A file that appears at its path only on commit(). Where the file system allows, it has no name at all until then,
/// so that even a process that is killed leaves nothing behind.
class OutputFile {
 public:
  /// It is no more open to others than the file that it replaces, or than `companion` if that is given.
  explicit OutputFile(const std::filesystem::path& path, const std::filesystem::path& companion = {});

  void write(const void* bytes, std::size_t size);
  void write(std::string_view bytes) { write(bytes.data(), bytes.size()); }
  void seek(std::uint64_t offset);
  void commit();

  /// Where it will appear: a link is followed.
  const std::filesystem::path& path() const { return staged_.target(); }

  /// Waits until the bytes are on the disk. Files that belong together do this before the first of them commits.
  void sync();

  /// Makes what was written readable at the returned path, for as long as this object lives.
  std::filesystem::path flush();

 private:
  StagedPath staged_;
  std::unique_ptr<std::FILE, FileCloser> file_;
  bool has_name_ = false;
};

}  // namespace qfuse::io
