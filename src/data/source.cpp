#include "data/source.h"

#include "core/element_type.h"
#include "core/limits.h"
#include "core/rows.h"
#include "core/shape.h"
#include "data/npy.h"
#include "data/zip_archive.h"
#include "io/test_data.h"

namespace qfuse::data {
namespace {

namespace fs = std::filesystem;

using Arrays = std::map<std::string, NpyReader>;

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
  for (auto& [entry, content] : open_zip(path)) {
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

void note_conversions(const NpyReader& array, const Note& note) {
  if (array.is_big_endian()) note("Converted big-endian data to little-endian.");
  if (array.is_in_fortran_order()) note("Converted data in Fortran order to C order.");
}

class StackedSamples : public DataSource {
 public:
  StackedSamples(const fs::path& path, const DataOptions& options) : path_(path.string()), arrays_(open_arrays(path)) {
    const auto& [first_name, first] = *arrays_.begin();
    for (const auto& [name, array] : arrays_) {
      if (array.shape().empty()) fail_input("array \"{}\": expected an axis of samples, found a scalar", name);
      if (array.shape()[0] != first.shape()[0]) {
        fail_input("array \"{}\" has {} samples, but \"{}\" has {}", name, array.shape()[0], first_name,
                   first.shape()[0]);
      }
      note_conversions(array, options.note);
    }
    // Samples without elements take no room in the file, so its size does not bound their number.
    const auto is_empty = [](const auto& each) { return element_count(each.second.shape()) == 0; };
    if (first.shape()[0] > input_limits.archive_entries && std::ranges::all_of(arrays_, is_empty))
      fail_input("its {} samples are all empty", first.shape()[0]);
    total_ = first.shape()[0];
    // A header may claim any number of samples, so all of them are never listed.
    if (options.samples) chosen_ = choose_samples(total_, options);
    count_ = options.samples ? chosen_.size() : total_;
  }

  std::optional<Sample> next() override {
    if (given_ == count_) return std::nullopt;
    const std::int64_t skipped_from = given_ == 0 ? 0 : index_ + 1;
    index_ = static_cast<std::int64_t>(chosen_.empty() ? given_ : chosen_[given_]);
    ++given_;
    Sample sample;
    try {
      for (auto& [name, array] : arrays_) {
        const Shape shape(array.shape().begin() + 1, array.shape().end());
        for (std::int64_t row = skipped_from; row <= index_; ++row)
          sample[name] = array.is_in_fortran_order() ? fortran_row(name, row).reshaped(shape) : array.read(shape);
      }
    } catch (...) {
      rethrow_in(name());
    }
    return sample;
  }

  std::optional<std::size_t> size() const override { return count_; }
  std::string name() const override { return given_ == 0 ? path_ : text("{}, sample {}", path_, index_); }

 private:
  /// In Fortran order a sample is spread over the whole array, so each pass over the file gathers a block of them.
  Tensor fortran_row(const std::string& name, std::int64_t index) {
    constexpr std::int64_t kBlockBytes = 128 << 20;
    const NpyReader& array = arrays_.at(name);
    const auto row_bytes =
        static_cast<std::int64_t>(byte_size_of(array.type(), element_count(array.shape(), 1, array.shape().size())));
    const std::int64_t rows = divide_up(kBlockBytes, std::max<std::int64_t>(row_bytes, 1));
    Tensor& block = blocks_[name];
    if (index % rows == 0) {
      block = {};
      block = open_arrays(path_).at(name).read_fortran_rows(index, std::min(rows, total_ - index));
    }
    return copy_row(block, index % rows);
  }

  std::string path_;
  Arrays arrays_;
  std::map<std::string, Tensor> blocks_;
  std::int64_t total_ = 0;
  std::int64_t index_ = 0;           // of the sample that was given last
  std::vector<std::size_t> chosen_;  // empty for all
  std::size_t count_ = 0;
  std::size_t given_ = 0;
};

class SampleFiles : public DataSource {
 public:
  SampleFiles(const DataListing& listing, ReadSample read) : read_(std::move(read)) {
    for (const std::size_t index : listing.chosen) {
      const fs::path& file = listing.files[index];
      files_.push_back(file.empty() ? listing.root : listing.root / file);
    }
  }

  std::optional<Sample> next() override {
    if (given_ == files_.size()) return std::nullopt;
    const fs::path& file = files_[given_++];
    return io::at_path(file, [&] { return read_(file); });
  }

  std::optional<std::size_t> size() const override { return files_.size(); }
  std::string name() const override { return files_[std::max<std::size_t>(given_, 1) - 1].string(); }

 private:
  ReadSample read_;
  std::vector<fs::path> files_;
  std::size_t given_ = 0;
};

}  // namespace

Sample read_arrays(const fs::path& path, const Note& note) {
  Sample sample;
  for (auto& [name, array] : open_arrays(path)) {
    note_conversions(array, note);
    sample[name] = array.read_all();
  }
  return sample;
}

Sample read_test_data(const fs::path& folder, const std::vector<std::string>& input_names) {
  Sample sample;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string file = entry.path().filename().string();
    const std::optional<std::size_t> number = number_in(file, "input_", ".pb");
    if (!number) continue;
    io::at_path(file, [&] {
      auto [name, tensor] = io::load_test_tensor(entry.path());
      if (std::ranges::count(input_names, name) == 0) {
        if (*number >= input_names.size()) fail_input("the model's inputs are only {}", listed(input_names));
        name = input_names[*number];
      }
      if (!sample.emplace(name, tensor).second) fail_input("another file is for the input \"{}\" too", name);
    });
  }
  if (error) fail_input("cannot be read: {}", error.message());
  return sample;
}

std::unique_ptr<DataSource> open_stacked(const fs::path& path, const DataOptions& options) {
  return std::make_unique<StackedSamples>(path, options);
}

std::unique_ptr<DataSource> open_files(const DataListing& listing, ReadSample read) {
  return std::make_unique<SampleFiles>(listing, std::move(read));
}

}  // namespace qfuse::data
