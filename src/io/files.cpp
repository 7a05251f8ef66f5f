#include "io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>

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

std::string path_of_descriptor(int descriptor) { return text("/proc/self/fd/{}", descriptor); }

/// A file in the folder of `path` that can be given a name later, or null where the system has no such files.
std::FILE* open_linkable([[maybe_unused]] const fs::path& path) {
#ifdef O_TMPFILE
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  std::FILE* file = access(path_of_descriptor(descriptor).c_str(), F_OK) == 0 ? fdopen(descriptor, "wb") : nullptr;
  if (!file) close(descriptor);
  return file;
#else
  return nullptr;
#endif
}

}  // namespace

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

bool belongs_to_folder(const fs::path& path, const fs::path& folder) {
  return lies_in(path, folder) ||
         (std::ranges::count(folder, "snapshots") > 0 && std::ranges::count(path, "blobs") > 0);
}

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

int InputFile::descriptor() const { return fileno(file_.get()); }

std::string read_file(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_fifo(path, ignored)) return InputFile(path).read_all();
  std::ifstream pipe(path, std::ios::binary);
  if (!pipe) fail_input("cannot be read: {}", last_error());
  return {std::istreambuf_iterator(pipe), {}};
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

void StagedPath::exchange() {
  if (renameat2(AT_FDCWD, staged_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) return;
  // A network's file system has no such call, so there the name is free for a moment.
  const StagedPath earlier(target_);
  std::error_code error;
  fs::rename(target_, earlier.path(), error);
  if (error) fail_write(target_, error.message());
  try {
    commit();
  } catch (...) {
    fs::rename(earlier.path(), target_, error);
    throw;
  }
}

OutputFile::OutputFile(const fs::path& path, const fs::path& companion)
    : staged_(replaceable(path)), file_(open_linkable(staged_.path())) {
  has_name_ = !file_;
  if (has_name_) file_.reset(std::fopen(staged_.path().c_str(), "wbx"));
  if (!file_) fail_write(path, last_error());
  struct stat earlier{};
  if (stat((companion.empty() ? path : companion).c_str(), &earlier) != 0) return;
  // Another group must not get that one's rights. Some file systems have no rights at all.
  const bool same_group = fchown(fileno(file_.get()), -1, earlier.st_gid) == 0;
  fchmod(fileno(file_.get()), earlier.st_mode & (same_group ? 0777 : 0707));
}

void OutputFile::write(const void* bytes, std::size_t size) {
  if (std::fwrite(bytes, 1, size, file_.get()) != size) fail_write(staged_.target(), last_error());
}

fs::path OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) fail_write(staged_.target(), last_error());
  return has_name_ ? staged_.path() : fs::path(path_of_descriptor(fileno(file_.get())));
}

void OutputFile::sync() {
  if (std::fflush(file_.get()) != 0 || (fsync(fileno(file_.get())) != 0 && errno != EINVAL))
    fail_write(staged_.target(), last_error());
}

void OutputFile::seek(std::uint64_t offset) {
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0) fail_write(staged_.target(), last_error());
}

void OutputFile::commit() {
  sync();
  if (has_name_) return staged_.commit();
  const auto link_to = [source = flush()](const fs::path& name) {
    return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  // A link cannot replace a file, so only then is there a moment with a second name.
  if (link_to(staged_.target())) return;
  if (errno != EEXIST || !link_to(staged_.path())) fail_write(staged_.target(), last_error());
  std::error_code error;
  fs::rename(staged_.path(), staged_.target(), error);
  if (error) fail_write(staged_.target(), error.message());
}

}  // namespace qfuse::io
