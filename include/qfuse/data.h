#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "qfuse/tensor.h"

namespace qfuse {

/// Tensors by the name of a graph input or output. As an input, a tensor may lack its batch axis, and a
/// model's only input may go by the empty name.
using Sample = std::map<std::string, Tensor>;

/// A stream of samples. qfuse reads it once, from start to end.
class DataSource {
 public:
  virtual ~DataSource() = default;

  /// Empty after the last sample.
  virtual std::optional<Sample> next() = 0;

  /// The number of samples, where it is known. Only progress reports use it.
  virtual std::optional<std::size_t> size() const { return std::nullopt; }

  /// What an error message calls the sample that next() last gave.
  virtual std::string name() const { return "the data"; }
};

/// Opens an .npz or .npy file whose axis 0 indexes samples, or a folder with one such file per sample.
/// Only one sample is in memory at a time.
std::unique_ptr<DataSource> open_data(const std::filesystem::path& path);

/// Reads a text file with one class index per line.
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
