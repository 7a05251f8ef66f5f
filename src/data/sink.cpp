#include "core/element_type.h"
#include "core/shape.h"
#include "data/npy.h"
#include "data/zip_archive.h"
#include "qfuse/data.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

/// The .npy file of one array, whose rows lie at even distances in a file.
class GatheredArray : public io::ByteStream {
 public:
  struct Rows {
    std::uint64_t start, bytes, stride, count;
  };

  GatheredArray(std::string header, io::InputFile& file, Rows rows)
      : header_(std::move(header)), file_(file), rows_(rows) {}

  std::uint64_t size() const override { return header_.size() + rows_.bytes * rows_.count; }

  void read(void* buffer, std::size_t size) override {
    for (std::span rest(static_cast<char*>(buffer), size); !rest.empty();) {
      const std::size_t count = done_ < header_.size() ? header_.copy(rest.data(), rest.size(), done_) : read_row(rest);
      done_ += count;
      rest = rest.subspan(count);
    }
  }

 private:
  std::size_t read_row(std::span<char> target) {
    const std::uint64_t row = (done_ - header_.size()) / rows_.bytes, within = (done_ - header_.size()) % rows_.bytes;
    const std::size_t count = std::min<std::uint64_t>(target.size(), rows_.bytes - within);
    file_.seek(rows_.start + row * rows_.stride + within);
    file_.read(target.data(), count);
    return count;
  }

  std::string header_;
  io::InputFile& file_;
  Rows rows_;
  std::uint64_t done_ = 0;
};

/// An .npz file whose samples wait in one file beside it, so that memory does not grow with their number, nor open
/// files with that of their arrays.
class NpzWriter : public DataSink {
 public:
  NpzWriter(fs::path path, bool stacked) : path_(std::move(path)), stacked_(stacked), waiting_(path_) {}

  void append(const Sample& sample) override {
    if (count_ == 0) start(sample);
    if (sample.size() != arrays_.size()) fail_input("{}: the samples differ in their names", path_.string());
    for (const auto& [name, array] : arrays_) {
      if (!sample.contains(name)) fail_input("{}: sample {} lacks \"{}\"", path_.string(), count_, name);
      const Tensor& tensor = sample.at(name);
      if (tensor.type() != array.type || tensor.shape() != array.shape) {
        fail_input("{}: \"{}\" is {} {} in sample 0 but {} {} in sample {}; write to a folder instead", path_.string(),
                   name, array.type, shape_text(array.shape), tensor.type(), shape_text(tensor.shape()), count_);
      }
    }
    for (const auto& [name, tensor] : sample) waiting_.write(tensor.bytes(), tensor.byte_size());
    ++count_;
  }

  void commit() override {
    if (arrays_.empty()) fail_input("{}: there is nothing to write", path_.string());
    io::InputFile file(waiting_.flush());
    data::ZipEntries entries;
    for (const auto& [name, array] : arrays_) {
      entries[name + ".npy"] = std::make_unique<GatheredArray>(
          header(array), file, GatheredArray::Rows{array.start, array.bytes, sample_bytes_, count_});
    }
    data::write_zip(path_, entries);
  }

 private:
  struct Array {
    ElementType type;
    Shape shape;
    std::uint64_t start, bytes;  // within a sample
  };

  void start(const Sample& sample) {
    for (const auto& [name, tensor] : sample) {
      header(arrays_[name] = {tensor.type(), tensor.shape(), sample_bytes_, tensor.byte_size()});  // checks the type
      sample_bytes_ += tensor.byte_size();
    }
  }

  std::string header(const Array& array) const {
    Shape shape = array.shape;
    if (stacked_) shape.insert(shape.begin(), static_cast<std::int64_t>(count_));
    return data::npy_header(array.type, shape);
  }

  fs::path path_;
  bool stacked_;
  io::OutputFile waiting_;  // never committed
  std::map<std::string, Array> arrays_;
  std::uint64_t sample_bytes_ = 0;
  std::uint64_t count_ = 0;
};

class FolderWriter : public DataSink {
 public:
  explicit FolderWriter(const fs::path& path) : staged_(path) {
    std::error_code error;
    if (fs::exists(path, error) && !(fs::is_directory(path, error) && fs::is_empty(path, error))) {
      fail_input("{}: expected an .npz file, or a folder that is new or empty", path.string());
    }
    fs::create_directory(staged_.path(), error);
    if (error) fail_input("{}: cannot be written: {}", path.string(), error.message());
  }

  void append(const Sample& sample) override {
    NpzWriter file(staged_.path() / text("{:06}.npz", count_++), /*stacked=*/false);
    file.append(sample);
    file.commit();
  }

  void commit() override { staged_.commit(); }

 private:
  io::StagedPath staged_;
  std::size_t count_ = 0;
};

}  // namespace

std::unique_ptr<DataSink> create_data(const fs::path& path) {
  if (path.extension() == ".npz") return std::make_unique<NpzWriter>(path, /*stacked=*/true);
  if (path.extension() == ".npy")
    fail_input("{}: expected an .npz file or a folder, since arrays need names", path.string());
  return std::make_unique<FolderWriter>(path);
}

}  // namespace qfuse
