#include "data/labels.h"

#include "core/convert.h"
#include "core/error.h"
#include "data/source.h"
#include "io/files.h"

namespace qfuse::data {
namespace {

namespace fs = std::filesystem;

/// Empty unless each row has a single 1 among zeros.
std::vector<std::int64_t> from_one_hot(const std::vector<std::int64_t>& values, std::int64_t classes) {
  std::vector<std::int64_t> labels;
  for (auto row = values.begin(); row != values.end(); row += classes) {
    labels.push_back(std::find(row, row + classes, 1) - row);
    if (labels.back() == classes || std::count(row, row + classes, 0) != classes - 1) return {};
  }
  return labels;
}

std::vector<std::int64_t> read_label_array(const DataOptions& options, std::optional<std::int64_t> classes) {
  if (!options.label_column.empty()) fail_input("--label-column is for tables, and this is a NumPy file");
  const Sample arrays = read_arrays(options.labels, options.note);
  if (arrays.size() != 1) fail_input("expected one array, found {}", arrays.size());
  const Tensor& array = arrays.begin()->second;
  std::vector<std::int64_t> labels;
  for (const double value : to_vector<double>(array)) {
    const std::optional<std::int64_t> label = class_index(value);
    if (!label) fail_input("element {}: expected a class index, a whole number from 0, found {}", labels.size(), value);
    labels.push_back(*label);
  }
  if (labels.empty()) fail_input("expected class indexes, found none");
  if (array.rank() < 2 || array.shape().back() != classes) return labels;
  std::vector<std::int64_t> hot = from_one_hot(labels, array.shape().back());
  if (hot.empty()) return labels;
  options.note("Converted one-hot labels to class indexes.");
  return hot;
}

/// The files go by the order of their names, which puts 10.npy before 2.npy. Labels made in a loop do not, and
/// nothing tells which were meant.
void refuse_unpadded_numbers(const DataListing& listing) {
  constexpr char kDigits[] = "0123456789";
  const auto split = [&](const fs::path& file) {
    const std::string name = (file.parent_path() / file.stem()).string();
    const std::size_t digits = name.find_last_not_of(kDigits) + 1;
    return std::pair(name.substr(0, digits), number_in(name.substr(digits), ""));
  };
  for (std::size_t i = 1; i < listing.files.size(); ++i) {
    const auto before = split(listing.files[i - 1]), after = split(listing.files[i]);
    if (before.first != after.first || before.second <= after.second) continue;
    fail_input(
        "it names no files, and their order is unclear: \"{}\" comes before \"{}\" by name, and after it by number. "
        "Pad "
        "the numbers with zeros, or name the files in a table",
        listing.files[i - 1].string(), listing.files[i].string());
  }
}

}  // namespace

Labels read_label_file(const DataListing& listing, const DataOptions& options, std::optional<std::int64_t> classes) {
  return io::at_path(options.labels, [&] {
    Labels labels = kind_of_file(options.labels) == SampleKind::arrays
                        ? Labels{read_label_array(options, classes)}
                        : parse_label_table(io::read_file(options.labels), listing, options);
    if (!labels.matched_by_name) refuse_unpadded_numbers(listing);
    return labels;
  });
}

std::vector<std::int64_t> labels_from_folders(const DataListing& listing, const DataOptions& options,
                                              std::optional<std::int64_t> classes) {
  if (std::ranges::none_of(listing.files, &fs::path::has_parent_path)) return {};
  const auto no_labels = [&](const std::string& reason) {
    options.note(text("{}: the sub-folders give no labels, since {}.", listing.root.string(), reason));
    return std::vector<std::int64_t>{};
  };
  std::map<std::string, std::int64_t> indexes;
  for (const fs::path& file : listing.files) {
    if (!file.has_parent_path()) return no_labels(text("\"{}\" is in none of them", file.string()));
    indexes[file.begin()->string()] = 0;
  }
  const bool numbered =
      std::ranges::all_of(indexes, [](const auto& each) { return number_in(each.first, "").has_value(); });
  if (!numbered && std::ssize(indexes) != classes) {
    return no_labels(classes ? text("there are {} of them and the model has {} classes", indexes.size(), *classes)
                             : "the model does not declare a number of classes");
  }
  std::size_t position = 0;
  for (auto& [name, index] : indexes)
    index = static_cast<std::int64_t>(numbered ? number_in(name, "").value_or(0) : position++);
  options.note(text("The labels are the sub-folders, {}: \"{}\" is {}, and \"{}\" is {}.",
                    numbered ? "by their numbers" : "in the order of their names", indexes.begin()->first,
                    indexes.begin()->second, indexes.rbegin()->first, indexes.rbegin()->second));
  std::vector<std::int64_t> labels;
  labels.reserve(listing.chosen.size());
  for (const std::size_t i : listing.chosen) labels.push_back(indexes.at(listing.files[i].begin()->string()));
  return labels;
}

}  // namespace qfuse::data
