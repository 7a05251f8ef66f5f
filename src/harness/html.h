// Builds HTML in which a model's text cannot become markup.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace qfuse::harness {

/// For the text of an element, or the value of an attribute in double quotes.
std::string escaped(std::string_view plain);

/// As in "31.4", "exact" or "not finite".
std::string decibels(double sqnr_db);

struct Cell {
  std::string html;
  /// What its column is sorted by, if that holds numbers.
  std::optional<double> key;
};

Cell text_cell(std::string_view plain);
Cell decibel_cell(std::optional<double> sqnr_db);
Cell number_cell(std::optional<double> value, int decimals, std::string_view unit = "");

struct Column {
  std::string_view title;
  std::string_view hint;
  bool numeric = true;
};

/// A click on a heading sorts it. A long one scrolls, and has a filter.
class Table {
 public:
  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  void add_row(const std::vector<Cell>& cells, std::string_view id = "");
  std::string html(std::string_view css_class) const;

 private:
  std::vector<Column> columns_;
  std::string body_;
  std::size_t rows_ = 0;
};

/// The whole file, with its style and script.
std::string document(std::string_view title, std::string_view body);

}  // namespace qfuse::harness
