// The class indexes of samples. `options.note` must be set throughout.
#pragma once

#include "data/label_table.h"

namespace qfuse::data {

/// Reads `options.labels`. `classes` is the number that the model tells apart, where it is known.
Labels read_label_file(const DataListing& listing, const DataOptions& options, std::optional<std::int64_t> classes);

/// One for each chosen file, from the sub-folder that it is in. Empty if those are not the model's classes.
std::vector<std::int64_t> labels_from_folders(const DataListing& listing, const DataOptions& options,
                                              std::optional<std::int64_t> classes);

}  // namespace qfuse::data
