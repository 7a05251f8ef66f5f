#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "qfuse/images.h"
#include "qfuse/model.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// Tensors by the name of a graph input or output. As an input, a tensor may lack its batch axis, and have another
/// element type where converting it loses nothing but precision. A decoder's past keys and values may be left out,
/// and a model's only other input may go by the empty name.
using Sample = std::map<std::string, Tensor>;

/// Samples that were put together on axis 0, for a model with a fixed batch size.
struct Batch {
  std::size_t size = 0;
  /// One for each row. Where there are fewer than `size`, the other rows are repeats that only fill the batch.
  std::vector<std::string> names;
};

/// A stream of samples. qfuse reads it once, from start to end.
class DataSource {
 public:
  virtual ~DataSource() = default;

  /// Empty after the last sample.
  virtual std::optional<Sample> next() = 0;

  /// The number of samples, where it is known. Only progress reports use it.
  virtual std::optional<std::size_t> size() const { return std::nullopt; }

  /// The file name or index of the sample that next() last gave.
  virtual std::string name() const { return "the data"; }

  /// Present if what next() last gave is several samples in one.
  virtual std::optional<Batch> batch() const { return std::nullopt; }
};

/// Told what was converted, supplied or left out, each thing once.
using Note = std::function<void(const std::string& sentence)>;

struct DataOptions {
  /// At most this many, spread over the whole set.
  std::optional<std::size_t> samples;
  ImageOptions images;
  /// For labels_of(): a CSV or TSV table, a text file with one label per line, or a NumPy array.
  std::filesystem::path labels;
  /// The heading of the labels, or the number of their column from 1, for a table that leaves that open.
  std::string label_column;
  /// Samples too few for the last batch of a fixed size are repeated to fill it, or else left out. Code that counts
  /// rows, and does not ask DataSource::batch(), wants them left out.
  bool fill_last_batch = true;
  Note note;
  /// Makes `samples` take the first ones, except from sub-folders, for results that must line up with the data's rows.
  bool from_start = false;
};

/// Opens samples, and fits them to the model as they are read. `path` is an .npz or .npy file whose axis 0 indexes
/// samples, a picture, or a folder with one .npz, .npy, JPEG or PNG file or one ONNX test_data_set_* per sample.
std::unique_ptr<DataSource> open_data(const std::filesystem::path& path, const Model& model,
                                      const DataOptions& options = {});

/// The class indexes of the samples that open_data() gives for the same arguments, in their order. They come from
/// `options.labels`, or else from class sub-folders. Empty if there is neither.
std::vector<std::int64_t> labels_of(const std::filesystem::path& path, const Model& model, const DataOptions& options);

/// Opens NumPy files, or a folder of them, as they are.
std::unique_ptr<DataSource> open_data(const std::filesystem::path& path);

/// The class indexes in a table, text file or NumPy array, in the order of its rows.
std::vector<std::int64_t> read_labels(const std::filesystem::path& path);

/// Takes samples and stores them, whole or not at all: nothing appears at the path before commit().
class DataSink {
 public:
  virtual ~DataSink() = default;
  virtual void append(const Sample& sample) = 0;
  virtual void commit() = 0;
};

/// A path that ends in .npz gets the samples stacked on a new axis 0. Any other is a new or empty folder,
/// which gets one .npz file per sample.
std::unique_ptr<DataSink> create_data(const std::filesystem::path& path);

}  // namespace qfuse
