#include "io/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "core/error.h"

namespace qfuse::io {
namespace fs = std::filesystem;
namespace {

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void fail_write(const fs::path& path, const std::string& cause) {
  fail_input("{}: cannot be written: {}", path.string(), cause);
}

/// A rename would replace a device or a pipe with a plain file.
fs::path replaceable(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) fail_write(path, "it is not a regular file");
  return path;
}

}  // namespace

InputFile::InputFile(const fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) fail_input("expected a file, found a folder");
  size_ = fs::file_size(path, error);
  if (error) fail_input("cannot be read: {}", error.message());
  file_.reset(std::fopen(path.c_str(), "rb"));
  if (!file_) fail_input("cannot be read: {}", last_error());
}

void InputFile::read(void* buffer, std::size_t size) {
  if (std::fread(buffer, 1, size, file_.get()) == size) return;
  fail_input("cannot be read: {}", std::ferror(file_.get()) != 0 ? last_error() : "it ends too early");
}

std::string InputFile::read_all() {
  std::string content(size_, '\0');
  read(content.data(), content.size());
  return content;
}

void InputFile::seek(std::uint64_t offset) {
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0) fail_input("cannot be read: {}", last_error());
}

StagedPath::StagedPath(const fs::path& target) : target_(target) {
  std::error_code error;
  if (fs::is_symlink(target, error)) target_ = fs::weakly_canonical(target, error);
  if (!target_.has_filename()) target_ = target_.parent_path();
  if (target_.empty()) fail_input("\"{}\" is no path to write to", target.string());
  std::random_device random;
  staged_ = target_.parent_path() / text(".qfuse-{:08x}{:08x}.partial", random(), random());
}

StagedPath::~StagedPath() {
  std::error_code ignored;
  fs::remove_all(staged_, ignored);
}

void StagedPath::commit() {
  // The bytes reach the disk before the name does, or a power cut could leave the name on an empty file.
  const int descriptor = open(staged_.c_str(), O_RDONLY);
  const bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const std::string cause = last_error();
  if (descriptor >= 0) close(descriptor);
  if (!synced) fail_write(target_, cause);
  std::error_code error;
  fs::rename(staged_, target_, error);
  if (error) fail_write(target_, error.message());
}

OutputFile::OutputFile(const fs::path& path)
    : staged_(replaceable(path)), file_(std::fopen(staged_.path().c_str(), "wbx")) {
  if (!file_) fail_write(path, last_error());
}

void OutputFile::write(const void* bytes, std::size_t size) {
  if (std::fwrite(bytes, 1, size, file_.get()) != size) fail_write(staged_.target(), last_error());
}

const fs::path& OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) fail_write(staged_.target(), last_error());
  return staged_.path();
}

void OutputFile::rewind() {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_write(staged_.target(), last_error());
}

void OutputFile::commit() {
  flush();
  staged_.commit();
}

void check_writable(const fs::path& path) { const OutputFile probe(path); }

}  // namespace qfuse::io
