#include "data/table.h"

#include <iconv.h>

#include "core/error.h"

namespace qfuse::data {
namespace {

std::string from_utf16(std::string content) {
  std::string result(2 * content.size(), '\0');
  char *source = content.data(), *target = result.data();
  std::size_t source_left = content.size(), target_left = result.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) fail_unsupported("this system reads no UTF-16; save as UTF-8");
  iconv(converter, &source, &source_left, &target, &target_left);
  iconv_close(converter);
  if (source_left > 0) fail_input("expected UTF-16 text, found a malformed character");
  result.resize(result.size() - target_left);
  return result;
}

/// UTF-8 with no mark in front, and a line feed after each line.
std::string plain_text(std::string content) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff")) content = from_utf16(std::move(content));
  if (content.starts_with(kByteOrderMark)) content.erase(0, kByteOrderMark.size());
  if (content.find('\0') != std::string::npos) fail_input("expected text, found something else; save it as UTF-8 CSV");
  std::string result;
  for (std::size_t i = 0; i < content.size(); ++i) {
    if (content[i] != '\r' || content[i + 1] != '\n') result += content[i] == '\r' ? '\n' : content[i];
  }
  return result + '\n';
}

std::string trimmed(std::string_view cell) {
  for (std::size_t size = 0; size != cell.size();) {
    size = cell.size();
    for (const std::string_view blank : {" ", "\t", "\xc2\xa0"}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return std::string(cell);
}

struct Split {
  std::vector<Row> rows;
  std::size_t rows_with_separator = 0;
  bool quote_is_open = false;
};

Split split(std::string_view content, char separator) {
  Split result;
  std::size_t line = 1;
  Row row{line};
  std::string cell;
  for (std::size_t i = 0; i < content.size(); ++i) {
    const char letter = content[i];
    line += letter == '\n' ? 1 : 0;
    if (letter == '"' && result.quote_is_open && content[i + 1] == '"') {
      cell += content[i++];
    } else if (letter == '"' && (result.quote_is_open || trimmed(cell).empty())) {
      result.quote_is_open = !result.quote_is_open;
    } else if (result.quote_is_open || (letter != separator && letter != '\n')) {
      cell += letter;
    } else {
      if (separator != ' ' || !cell.empty()) row.cells.push_back(trimmed(cell));
      cell.clear();
      if (letter != '\n') continue;
      const bool has_separator = row.cells.size() > 1;
      while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
      if (!row.cells.empty()) {
        result.rows_with_separator += has_separator ? 1 : 0;
        result.rows.push_back(std::move(row));
      }
      row = {line};
    }
  }
  if (result.quote_is_open) result.rows.push_back(std::move(row));
  return result;
}

}  // namespace

std::vector<Row> parse_table(std::string content) {
  content = plain_text(std::move(content));
  Split result;
  // The rarest in names and numbers come first. A line feed splits no line.
  for (const char separator : {'\t', ';', '|', ',', ' ', '\n'}) {
    result = split(content, separator);
    if (2 * result.rows_with_separator > result.rows.size()) break;
  }
  if (result.quote_is_open) fail_input("line {}: a quotation mark is never closed", result.rows.back().line);
  return std::move(result.rows);
}

}  // namespace qfuse::data
