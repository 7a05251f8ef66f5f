// Which files at a path are samples.
#pragma once

#include "qfuse/data.h"

namespace qfuse::data {

enum class SampleKind {
  stacked,    // one NumPy file with all samples
  arrays,     // a NumPy file for each
  pictures,   // a JPEG or PNG file for each
  test_data,  // a folder of input_*.pb files for each
};

struct DataListing {
  SampleKind kind;
  std::filesystem::path root;
  /// One for each sample, in order, relative to the root. Empty for stacked samples.
  std::vector<std::filesystem::path> files;
  /// The indexes of those that DataOptions::samples leaves.
  std::vector<std::size_t> chosen;
};

/// Sorted, relative to the root, and without hidden ones.
std::vector<std::filesystem::path> files_below(const std::filesystem::path& root);

/// The indexes of those among `total` samples that the options choose. They are spread out, since a set is often sorted
/// by class or time.
std::vector<std::size_t> choose_samples(std::size_t total, const DataOptions& options);

/// Reads no sample. `options.note` must be set.
DataListing list_data(const std::filesystem::path& path, const DataOptions& options);

/// By its extension, in either case.
std::optional<SampleKind> kind_of_file(const std::filesystem::path& path);

/// The N of a name that is `prefix`, then digits, then `suffix`.
std::optional<std::size_t> number_in(std::string_view name, std::string_view prefix, std::string_view suffix = "");

}  // namespace qfuse::data
