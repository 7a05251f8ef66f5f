// libzip would write to a named file of its own, which a killed process leaves behind. Here it writes to ours.
#include <zip.h>

#include <exception>
#include <list>

#include "core/error.h"
#include "data/zip_archive.h"

namespace qfuse::data {
namespace {

/// What libzip calls back.
class ZipSource {
 public:
  /// An exception cannot pass through libzip's C, so it waits in `failure`.
  explicit ZipSource(std::exception_ptr& failure) : failure_(failure) {}
  virtual ~ZipSource() = default;

  zip_source_t* create() { return zip_source_function_create(callback, this, nullptr); }

 protected:
  virtual zip_int64_t obey(zip_source_cmd_t command, void* data, zip_uint64_t size) = 0;

  zip_error_t error_{.zip_err = ZIP_ER_WRITE};

 private:
  static zip_int64_t callback(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& source = *static_cast<ZipSource*>(self);
    try {
      return command == ZIP_SOURCE_ERROR ? zip_error_to_data(&source.error_, data, size)
                                         : source.obey(command, data, size);
    } catch (...) {
      source.failure_ = std::current_exception();
      return -1;
    }
  }

  std::exception_ptr& failure_;
};

/// Lets libzip read one of our streams.
class EntrySource : public ZipSource {
 public:
  EntrySource(io::ByteStream& stream, std::exception_ptr& failure)
      : ZipSource(failure), stream_(stream), left_(stream.size()) {}

 private:
  zip_int64_t obey(zip_source_cmd_t command, void* data, zip_uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = stream_.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        size = std::min<zip_uint64_t>(size, left_);
        stream_.read(data, size);
        left_ -= size;
        return static_cast<zip_int64_t>(size);
      default: return 0;
    }
  }

  io::ByteStream& stream_;
  std::uint64_t left_;
};

/// Lets libzip write a new archive to one of our files.
class Destination : public ZipSource {
 public:
  Destination(io::OutputFile& file, std::exception_ptr& failure) : ZipSource(failure), file_(file) {}

 private:
  zip_int64_t obey(zip_source_cmd_t command, void* data, zip_uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT: return sizeof(zip_stat_t);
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
};

bool add_stored(zip_t* archive, const std::string& name, zip_source_t* source) {
  constexpr zip_uint16_t kFirstDayOf1980 = 1 << 5 | 1;  // a fixed date, so that equal arrays give equal files
  const zip_int64_t index = source ? zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDayOf1980, 0) == 0;
}

}  // namespace

void write_zip(const std::filesystem::path& path, const ZipEntries& entries) {
  io::OutputFile output(path);
  std::exception_ptr failure;
  Destination destination(output, failure);
  std::list<EntrySource> sources;
  zip_source_t* source = destination.create();
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(zip_open_from_source(source, ZIP_TRUNCATE, nullptr),
                                                         zip_discard);
  if (!archive) zip_source_free(source);
  ensure(archive != nullptr, "libzip starts an empty archive");
  bool good = true;
  for (const auto& [name, stream] : entries)
    good = good && add_stored(archive.get(), name, sources.emplace_back(*stream, failure).create());
  if (!good || zip_close(archive.get()) != 0) {
    if (failure) std::rethrow_exception(failure);
    fail_input("{}: cannot be written: {}", path.string(), zip_strerror(archive.get()));
  }
  [[maybe_unused]] const zip_t* freed_by_zip_close = archive.release();
  output.commit();
}

}  // namespace qfuse::data
