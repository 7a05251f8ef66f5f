#include "core/element_type.h"
#include "core/shape.h"
#include "data/npy.h"
#include "data/zip_archive.h"
#include "qfuse/data.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

/// An .npz file whose arrays wait on disk beside it, so that memory does not grow with the number of samples.
class NpzWriter : public DataSink {
 public:
  NpzWriter(fs::path path, bool stacked) : path_(std::move(path)), stacked_(stacked) { io::check_writable(path_); }

  void append(const Sample& sample) override {
    if (count_ == 0) start(sample);
    if (sample.size() != arrays_.size()) fail_input("{}: the samples differ in their names", path_.string());
    for (auto& [name, array] : arrays_) {
      if (!sample.contains(name)) fail_input("{}: sample {} lacks \"{}\"", path_.string(), count_, name);
      const Tensor& tensor = sample.at(name);
      if (tensor.type() != array.type || tensor.shape() != array.shape) {
        fail_input("{}: \"{}\" is {} {} in sample 0 but {} {} in sample {}; write to a folder instead", path_.string(),
                   name, array.type, shape_text(array.shape), tensor.type(), shape_text(tensor.shape()), count_);
      }
      array.file->write(tensor.bytes(), tensor.byte_size());
    }
    ++count_;
  }

  void commit() override {
    if (arrays_.empty()) fail_input("{}: there is nothing to write", path_.string());
    std::map<std::string, fs::path> files;
    for (auto& [name, array] : arrays_) {
      array.file->seek(0);
      array.file->write(header(array));
      files[name + ".npy"] = array.file->flush();
    }
    data::write_zip(path_, files);
  }

 private:
  struct Array {
    ElementType type;
    Shape shape;
    std::unique_ptr<io::OutputFile> file;
  };

  void start(const Sample& sample) {
    for (const auto& [name, tensor] : sample) {
      const Array& array = arrays_[name] = {tensor.type(), tensor.shape(), std::make_unique<io::OutputFile>(path_)};
      array.file->write(header(array));
    }
  }

  std::string header(const Array& array) const {
    Shape shape = array.shape;
    if (stacked_) shape.insert(shape.begin(), count_);
    return data::npy_header(array.type, shape);
  }

  fs::path path_;
  bool stacked_;
  std::map<std::string, Array> arrays_;
  std::int64_t count_ = 0;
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
