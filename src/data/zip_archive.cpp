#include "data/zip_archive.h"

#include <zip.h>

#include "core/error.h"
#include "core/limits.h"

namespace qfuse::data {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

std::string describe(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string message = zip_error_strerror(&error);
  zip_error_fini(&error);
  return message;
}

class EntryStream : public io::ByteStream {
 public:
  EntryStream(std::shared_ptr<zip_t> archive, const zip_stat_t& entry)
      : archive_(std::move(archive)),
        file_(zip_fopen_index(archive_.get(), entry.index, 0), zip_fclose),
        size_(entry.size) {
    if (!file_) fail_input("\"{}\" cannot be read: {}", entry.name, zip_strerror(archive_.get()));
  }

  void read(void* buffer, std::size_t size) override {
    const zip_int64_t count = zip_fread(file_.get(), buffer, size);
    position_ += size;
    // libzip checks the CRC only when a read meets the end.
    char extra = 0;
    if (count < 0 || (position_ == size_ && zip_fread(file_.get(), &extra, 1) < 0)) {
      fail_input("the archive is damaged: {}", zip_file_strerror(file_.get()));
    }
    if (static_cast<std::size_t>(count) != size) fail_input("the archive is damaged: an entry ends too early");
  }

  std::uint64_t size() const override { return size_; }

 private:
  std::shared_ptr<zip_t> archive_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

}  // namespace

std::map<std::string, std::unique_ptr<io::ByteStream>> open_zip(const std::filesystem::path& path) {
  int code = 0;
  const std::shared_ptr<zip_t> archive = Archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (!archive) fail_input("expected a NumPy .npz or .npy file, found something else ({})", describe(code));
  std::map<std::string, std::unique_ptr<io::ByteStream>> entries;
  const zip_int64_t count = zip_get_num_entries(archive.get(), 0);
  if (count > input_limits.archive_entries)
    fail_input("the archive has {} entries, and the limit is {}", count, input_limits.archive_entries);
  const std::uint64_t most_bytes =
      std::max<std::uint64_t>(input_limits.archive_bytes, io::InputFile(path).size() * input_limits.archive_ratio);
  std::uint64_t bytes = 0;
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0)
      fail_input("the archive is damaged: {}", zip_strerror(archive.get()));
    if (entry.size > most_bytes - bytes) {
      fail_input("\"{}\": the archive expands to more than the limit of {} bytes; save it without compression",
                 entry.name, most_bytes);
    }
    bytes += entry.size;
    if (entries.contains(entry.name)) fail_input("the archive holds \"{}\" twice", entry.name);
    entries[entry.name] = std::make_unique<EntryStream>(archive, entry);
  }
  return entries;
}

}  // namespace qfuse::data
