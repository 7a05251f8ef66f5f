// libzip would write to a named file of its own, which a killed process leaves behind. Here it writes to ours.
#include <zip.h>

#include <exception>

#include "core/error.h"
#include "data/zip_archive.h"

namespace qfuse::data {
namespace {

/// Lets libzip write a new archive to one of our files.
class Destination {
 public:
  explicit Destination(io::OutputFile& file) : file_(file) {}

  static zip_int64_t callback(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& destination = *static_cast<Destination*>(self);
    try {
      return destination.obey(command, data, size);
    } catch (...) {
      destination.failure = std::current_exception();
      return -1;
    }
  }

  std::exception_ptr failure;  // it cannot pass through libzip's C

 private:
  zip_int64_t obey(zip_source_cmd_t command, void* data, zip_uint64_t size) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT: return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, size);
      case ZIP_SOURCE_TELL_WRITE: return position_;
      case ZIP_SOURCE_SEEK_WRITE:
        position_ = zip_source_seek_compute_offset(position_, size_, data, size, &error_);
        file_.seek(position_);
        return 0;
      case ZIP_SOURCE_WRITE:
        file_.write(data, size);
        position_ += static_cast<zip_int64_t>(size);
        size_ = std::max(size_, position_);
        return static_cast<zip_int64_t>(size);
      default: return 0;
    }
  }

  io::OutputFile& file_;
  zip_int64_t position_ = 0;
  zip_int64_t size_ = 0;
  zip_error_t error_{.zip_err = ZIP_ER_WRITE};
};

bool add_stored(zip_t* archive, const std::string& name, const std::filesystem::path& file) {
  constexpr zip_uint16_t kFirstDayOf1980 = 1 << 5 | 1;  // a fixed date, so that equal arrays give equal files
  zip_source_t* source = zip_source_file(archive, file.c_str(), 0, ZIP_LENGTH_TO_END);
  const zip_int64_t index = source ? zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDayOf1980, 0) == 0;
}

}  // namespace

void write_zip(const std::filesystem::path& path, const std::map<std::string, std::filesystem::path>& files) {
  io::OutputFile output(path);
  Destination destination(output);
  zip_source_t* source = zip_source_function_create(Destination::callback, &destination, nullptr);
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open_from_source(source, ZIP_TRUNCATE, nullptr),
                                                         zip_discard);
  if (!archive) zip_source_free(source);
  ensure(archive != nullptr, "libzip starts an empty archive");
  bool good = true;
  for (const auto& [name, file] : files) good = good && add_stored(archive.get(), name, file);
  if (!good || zip_close(archive.get()) != 0) {
    if (destination.failure) std::rethrow_exception(destination.failure);
    fail_input("{}: cannot be written: {}", path.string(), zip_strerror(archive.get()));
  }
  [[maybe_unused]] const zip_t* freed_by_zip_close = archive.release();
  output.commit();
}

}  // namespace qfuse::data
