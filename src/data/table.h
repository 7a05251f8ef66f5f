// Text with a record on each line, as people and spreadsheets write it.
#pragma once

#include <string>
#include <vector>

namespace qfuse::data {

struct Row {
  std::size_t line;  // from 1
  std::vector<std::string> cells;

  /// Empty past the end.
  std::string_view cell(std::size_t column) const { return column < cells.size() ? cells[column] : std::string_view(); }
};

/// Takes UTF-8, or UTF-16 with a byte order mark. Cells are split at tabs, semicolons, bars, commas or spaces,
/// whichever most lines have, and may be quoted. Empty rows and empty last cells are left out.
std::vector<Row> parse_table(std::string content);

}  // namespace qfuse::data
