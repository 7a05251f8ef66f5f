#include "data/label_table.h"

#include <charconv>
#include <cmath>
#include <set>

#include "core/error.h"
#include "core/suggest.h"
#include "data/name_index.h"

namespace qfuse::data {
namespace {

using Column = std::size_t;

/// Spreadsheets and NumPy write 5 as "5.0", "5,00" or "5.0e+00".
std::optional<double> number_of(std::string_view cell) {
  std::string digits(cell.substr(cell.starts_with('+') ? 1 : 0));
  std::ranges::replace(digits, ',', '.');
  double value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc{} && end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

bool has_number(const Row& row) {
  return std::ranges::any_of(row.cells, [](const std::string& cell) { return number_of(cell).has_value(); });
}

std::int64_t label_in(const Row& row, Column column) {
  constexpr std::size_t kLongestShown = 40;
  const std::string_view cell = row.cell(column);
  const std::optional<std::int64_t> label = class_index(number_of(cell).value_or(-1));
  if (!label) {
    fail_input("line {}: expected a class index, a whole number from 0, found {:?}", row.line,
               cell.substr(0, kLongestShown));
  }
  if (*label != 0 && (cell.ends_with(".000") || cell.ends_with(",000")))
    fail_input("line {}: {:?} may be {} or {}; write it with digits only", row.line, cell, *label, *label * 1000);
  return *label;
}

/// In lower case, with nothing between the words.
std::string plain(std::string_view heading) {
  std::string word = lower_case(heading);
  std::erase_if(word, [](char letter) { return letter == ' ' || letter == '_' || letter == '-' || letter == '#'; });
  return word;
}

bool heads_labels(std::string_view heading) {
  static const std::set<std::string> names = [] {
    std::set<std::string> all = {"y", "gt", "groundtruth", "truelabel", "trueclass"};
    for (const std::string stem : {"label", "class", "target", "category"}) {
      for (const char* ending : {"", "s", "id", "idx", "index"}) all.insert(stem + ending);
    }
    return all;
  }();
  return names.contains(plain(heading));
}

/// The records, and the row above them. Titles and comments are gone.
class LabelTable {
 public:
  explicit LabelTable(std::vector<Row> rows) : records_(std::move(rows)) {
    std::map<std::size_t, std::size_t> rows_by_width;
    for (const Row& row : records_) ++rows_by_width[row.cells.size()];
    std::size_t most = 0;
    for (const auto& [width, count] : rows_by_width) {
      if (count >= most) std::tie(usual_width_, most) = std::tie(width, count);
    }
    auto first = std::ranges::find_if(records_, [&](const Row& row) { return is_record(row); });
    // pandas heads columns that have no names with their numbers.
    if (first != records_.end() && first->cells == std::vector<std::string>{"", "0"}) ++first;
    // What follows the headings is a record, however little it looks like one.
    const auto headings = std::find_if(std::make_reverse_iterator(first), records_.rend(), [&](const Row& row) {
      return row.cells.size() >= usual_width_ && std::ranges::any_of(row.cells, heads_labels);
    });
    if (headings != records_.rend()) first = headings.base();
    if (records_.empty() || (first == records_.end() && records_.size() == 1))
      fail_input("expected rows of class indexes, found none");
    if (first == records_.end())
      fail_input("expected class indexes, whole numbers from 0, found none; class names need converting to indexes");
    if (first != records_.begin()) headings_ = *(first - 1);
    records_.erase(records_.begin(), first);
    std::erase_if(records_, [&](const Row& row) { return is_comment(row) || row.cells == headings_.cells; });
    if (records_.empty()) fail_input("expected rows of class indexes, found only headings");
    for (const Row& row : records_) width_ = std::max(width_, row.cells.size());
  }

  const std::vector<Row>& records() const { return records_; }
  std::size_t width() const { return width_; }

  /// The first column that holds names of samples' files, whether those exist or not.
  std::optional<Column> column_like_files() const {
    for (Column column = 0; column < width_; ++column) {
      if (kind_of_file(records_[0].cell(column))) return column;
    }
    return std::nullopt;
  }

  /// The column that the option names, or else the one whose heading says so.
  std::optional<Column> named_label_column(const std::string& option) const {
    std::vector<Column> found;
    for (Column column = 0; column < headings_.cells.size(); ++column) {
      const std::string_view heading = headings_.cell(column);
      if (option.empty() ? heads_labels(heading) && holds_numbers(column) : plain(heading) == plain(option))
        found.push_back(column);
    }
    if (found.size() == 1) return found[0];
    if (found.size() > 1) fail_ambiguous(found);
    if (option.empty()) return std::nullopt;
    if (const auto number = number_in(option, ""); number && *number >= 1 && *number <= width_) return *number - 1;
    fail_input("--label-column: expected a heading, or a number from 1 to {}, found {:?}{}", width_, option,
               suggestion(option, headings_.cells));
  }

  /// The only column of numbers, apart from the files' names and the rows' own numbers.
  Column inferred_label_column(std::optional<Column> files) const {
    const auto text_labels = std::ranges::find_if(headings_.cells, heads_labels);
    std::vector<Column> found;
    for (Column column = 0; column < width_; ++column) {
      if (column != files && holds_numbers(column)) found.push_back(column);
    }
    if (found.size() > 1 && found[0] == 0 && !row_numbers(0).empty()) found.erase(found.begin());
    // Another column of numbers is no substitute: reading this one says what is wrong with it.
    if (text_labels != headings_.cells.end()) return text_labels - headings_.cells.begin();
    if (found.size() > 1) fail_ambiguous(found);
    return found.empty() ? width_ - 1 : found[0];
  }

  /// The records in the order of the samples, which a column may number. Sorting a spreadsheet changes only its own.
  std::vector<const Row*> in_sample_order(Column labels, const DataOptions& options) const {
    constexpr std::string_view kNames[] = {"index", "idx", "id", "row", "sample", "sampleid", "number", "no"};
    std::vector<const Row*> rows(records_.size());
    std::ranges::transform(records_, rows.begin(), [](const Row& row) { return &row; });
    for (Column column = 0; column < width_; ++column) {
      const bool is_named = std::ranges::count(kNames, plain(headings_.cell(column))) > 0;
      if (column == labels || (!is_named && column > 0)) continue;
      const std::vector<std::size_t> numbers = row_numbers(column);
      if (std::ranges::is_sorted(numbers)) continue;
      // A data frame that was shuffled together with its samples keeps its old numbers too.
      if (!is_named)
        fail_input("column 1 numbers the rows in another order; head it \"index\" to go by it, or remove it");
      for (std::size_t i = 0; i < numbers.size(); ++i) rows[numbers[i]] = &records_[i];
      options.note(text("{}: the rows go by the column {:?}.", options.labels.string(), headings_.cell(column)));
      break;
    }
    return rows;
  }

 private:
  static bool is_comment(const Row& row) {
    return row.cells[0].starts_with('#') && !kind_of_file(row.cells[0]) && row.cells[0] != "#N/A";
  }

  bool is_record(const Row& row) const {
    if (is_comment(row)) return false;
    const auto names_file = [](const std::string& cell) { return kind_of_file(cell).has_value(); };
    if (std::ranges::any_of(row.cells, names_file)) return true;
    return has_number(row) && (row.cells.size() >= usual_width_ || number_of(row.cells[0]));
  }

  bool holds_numbers(Column column) const {
    const auto count =
        std::ranges::count_if(records_, [&](const Row& row) { return number_of(row.cell(column)).has_value(); });
    return 2 * count > std::ssize(records_);
  }

  /// Each record's number from 0, if the column counts them from 0 or 1 in any order. Otherwise empty.
  std::vector<std::size_t> row_numbers(Column column) const {
    std::vector<std::size_t> numbers;
    for (const Row& row : records_) {
      const std::optional<std::int64_t> number = class_index(number_of(row.cell(column)).value_or(-1));
      if (!number) return {};
      numbers.push_back(*number);
    }
    const auto [first, last] = std::ranges::minmax(numbers);
    const bool counts = first <= 1 && last > first && last - first + 1 == numbers.size() &&
                        std::set(numbers.begin(), numbers.end()).size() == numbers.size();
    for (std::size_t& number : numbers) number -= first;
    return counts ? numbers : std::vector<std::size_t>{};
  }

  [[noreturn]] void fail_ambiguous(const std::vector<Column>& columns) const {
    constexpr std::size_t kMostShown = 5;
    std::vector<std::string> names;
    for (const Column column : columns) {
      const std::string_view heading = headings_.cell(column);
      if (names.size() < kMostShown)
        names.push_back(heading.empty() ? std::to_string(column + 1) : text("{} ({:?})", column + 1, heading));
    }
    fail_input("{} columns could hold the labels: {}; give each sample a row, and choose one with --label-column",
               columns.size(), listed(names));
  }

  std::vector<Row> records_;
  Row headings_{};
  std::size_t usual_width_ = 0;
  std::size_t width_ = 0;
};

/// The column that names most of the files. Plain numbers may be row numbers that only look like names, so any other
/// column goes before them.
std::optional<Column> file_column(const LabelTable& table, const DataListing& listing, std::optional<Column> labels) {
  if (listing.files.empty() || table.width() == 1) return std::nullopt;
  std::optional<Column> best;
  std::pair<bool, std::size_t> best_score;
  for (Column column = 0; column < table.width(); ++column) {
    if (column == labels) continue;
    const NameIndex index(table.records(), column);
    const std::size_t named =
        std::ranges::count_if(listing.files, [&](const auto& file) { return !index.find(file).empty(); });
    const std::pair score(!number_of(table.records()[0].cell(column)), named);
    if (named == 0 || score <= best_score) continue;
    best = column;
    best_score = score;
  }
  return best_score.first || !table.column_like_files() ? best : table.column_like_files();
}

/// A row that names no file is often the missing one, misspelt.
[[noreturn]] void fail_unnamed(const std::string& file, const Row* unused, Column files) {
  if (!unused) fail_input("no row names {:?}", file);
  const auto is_ascii = [](std::string_view name) {
    return std::ranges::all_of(name, [](unsigned char letter) { return letter < 128; });
  };
  const std::string_view cell = unused->cell(files);
  fail_input("no row names {:?}, and line {} names {:?}, which is not in the data{}", file, unused->line, cell,
             is_ascii(file) || is_ascii(cell)
                 ? ""
                 : "; names that look alike can differ in how accents are stored, so bring both to UTF-8 in form NFC");
}

std::vector<std::int64_t> labels_by_name(const LabelTable& table, Column files, Column labels,
                                         const DataListing& listing, const DataOptions& options) {
  const std::vector<Row>& records = table.records();
  const NameIndex index(records, files);
  std::map<std::size_t, std::size_t> files_by_record;
  for (std::size_t i = 0; i < listing.files.size(); ++i) {
    for (const std::size_t record : index.find(listing.files[i])) {
      const auto [earlier, is_new] = files_by_record.emplace(record, i);
      if (is_new) continue;
      fail_input("line {}: {:?} may be {:?} or {:?}; give its whole path", records[record].line,
                 records[record].cell(files), listing.files[earlier->second].string(), listing.files[i].string());
    }
  }
  std::size_t unused = 0;
  while (files_by_record.contains(unused)) ++unused;
  std::vector<std::int64_t> classes;
  for (const std::size_t i : listing.chosen) {
    const std::string file = listing.files[i].string();
    const std::vector<std::size_t> found = index.find(file);
    if (found.empty()) fail_unnamed(file, unused < records.size() ? &records[unused] : nullptr, files);
    classes.push_back(label_in(records[found[0]], labels));
    for (const std::size_t other : found) {
      if (label_in(records[other], labels) == classes.back()) continue;
      fail_input("lines {} and {} give {:?} different labels", records[found[0]].line, records[other].line, file);
    }
  }
  if (const std::size_t count = records.size() - files_by_record.size(); count > 0) {
    options.note(text("{}: line {}{} names no file of the data.", options.labels.string(), records[unused].line,
                      count > 1 ? text(", like {} more,", count - 1) : ""));
  }
  return classes;
}

}  // namespace

std::optional<std::int64_t> class_index(double value) {
  constexpr double kLargest = 1e15;
  if (!(value >= 0 && value <= kLargest) || value != std::floor(value)) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

Labels parse_label_table(std::string content, const DataListing& listing, const DataOptions& options) {
  const LabelTable table(parse_table(std::move(content)));
  const std::optional<Column> named = table.named_label_column(options.label_column);
  const std::optional<Column> files = file_column(table, listing, named);
  const Column labels = named ? *named : table.inferred_label_column(files);
  if (files) return {labels_by_name(table, *files, labels, listing, options), true};
  if (table.column_like_files() || !listing.files.empty())
    options.note(text("{}: no column names the samples, so the rows go by their order.", options.labels.string()));
  Labels result;
  for (const Row* row : table.in_sample_order(labels, options)) result.classes.push_back(label_in(*row, labels));
  return result;
}

}  // namespace qfuse::data
