#pragma once

#include "data/listing.h"

namespace qfuse::data {

struct Labels {
  std::vector<std::int64_t> classes;
  /// One for each chosen file. Otherwise they are all that the labels' file holds, in its order.
  bool matched_by_name = false;
};

/// Goes by file name if a column names the listing's files. `options.note` must be set.
Labels parse_label_table(std::string content, const DataListing& listing, const DataOptions& options);

/// Nothing unless it is a whole number from 0.
std::optional<std::int64_t> class_index(double value);

}  // namespace qfuse::data
