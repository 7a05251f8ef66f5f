#include <algorithm>

#include "core/error.h"
#include "io/npy.h"
#include "io/zip_archive.h"
#include "qfuse/data.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

using Arrays = std::map<std::string, io::NpyReader>;

/// Goes by the content, since the extension may be wrong. A lone .npy array has the empty name.
Arrays open_arrays(const fs::path& path) {
  auto file = std::make_unique<io::InputFile>(path);
  char first = 0;
  if (file->size() == 0) fail_input("expected a NumPy .npz or .npy file, found an empty one");
  file->read(&first, 1);
  file->seek(0);
  Arrays arrays;
  if (first == '\x93') {
    arrays.emplace("", std::move(file));
    return arrays;
  }
  for (auto& [entry, content] : io::open_zip(path)) {
    const std::string name = entry.ends_with(".npy") ? entry.substr(0, entry.size() - 4) : entry;
    try {
      arrays.emplace(name, std::move(content));
    } catch (...) {
      rethrow_in(text("array \"{}\"", name));
    }
  }
  if (arrays.empty()) fail_input("expected arrays, found none");
  return arrays;
}

class StackedSamples : public DataSource {
 public:
  explicit StackedSamples(const fs::path& path) : path_(path.string()), arrays_(open_arrays(path)) {
    const auto& [first_name, first] = *arrays_.begin();
    for (const auto& [name, array] : arrays_) {
      if (array.shape().empty()) fail_input("array \"{}\": expected an axis of samples, found a scalar", name);
      if (array.shape()[0] != first.shape()[0]) {
        fail_input("array \"{}\" has {} samples, but \"{}\" has {}", name, array.shape()[0], first_name,
                   first.shape()[0]);
      }
    }
    count_ = first.shape()[0];
  }

  std::optional<Sample> next() override {
    if (given_ == count_) return std::nullopt;
    ++given_;
    Sample sample;
    try {
      for (auto& [name, array] : arrays_) sample[name] = array.read({array.shape().begin() + 1, array.shape().end()});
    } catch (...) {
      rethrow_in(name());
    }
    return sample;
  }

  std::optional<std::size_t> size() const override { return count_; }
  std::string name() const override { return given_ <= 1 ? path_ : text("{}, sample {}", path_, given_ - 1); }

 private:
  std::string path_;
  Arrays arrays_;
  std::size_t count_ = 0;
  std::size_t given_ = 0;
};

class SampleFolder : public DataSource {
 public:
  explicit SampleFolder(const fs::path& folder) {
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
      const fs::path& path = entry.path();
      const bool hidden = path.filename().string().starts_with('.');
      if (!hidden && (path.extension() == ".npz" || path.extension() == ".npy")) files_.push_back(path);
    }
    if (error) fail_input("cannot be read: {}", error.message());
    if (files_.empty()) fail_input("expected .npz or .npy files in this folder, found none");
    std::ranges::sort(files_);
  }

  std::optional<Sample> next() override {
    if (given_ == files_.size()) return std::nullopt;
    Sample sample;
    try {
      for (auto& [name, array] : open_arrays(files_[given_++])) sample[name] = array.read(array.shape());
    } catch (...) {
      rethrow_in(name());
    }
    return sample;
  }

  std::optional<std::size_t> size() const override { return files_.size(); }
  std::string name() const override { return files_[std::max<std::size_t>(given_, 1) - 1].string(); }

 private:
  std::vector<fs::path> files_;
  std::size_t given_ = 0;
};

}  // namespace

std::unique_ptr<DataSource> open_data(const fs::path& path) {
  try {
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) return std::make_unique<SampleFolder>(path);
    return std::make_unique<StackedSamples>(path);
  } catch (...) {
    rethrow_in(path.string());
  }
}

}  // namespace qfuse
