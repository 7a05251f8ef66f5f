#include "data/table.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <iconv.h>
#include <re2/re2.h>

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
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff")) content = from_utf16(std::move(content));
  if (content.find('\0') != std::string::npos) fail_input("expected text, found something else; save it as UTF-8 CSV");
  return absl::StrReplaceAll(absl::StripPrefix(content, "\xef\xbb\xbf"), {{"\r\n", "\n"}, {"\r", "\n"}}) + '\n';
}

struct Split {
  std::vector<Row> rows;
  std::size_t rows_with_separator = 0;
  bool quote_is_open = false;
};

Split split(std::string_view content, char separator) {
  // A cell is blanks, a quoted part, the rest, and its end. Only a quotation mark that is never closed leaves no end.
  const RE2 cell(text(R"re((?:[^\S\f\n{0}]|\xc2\xa0)*(?:"((?:[^"]|"")*)"?)?([^\n{0}]*)([\n{0}]?))re", separator),
                 RE2::Latin1);
  static const RE2 blanks(R"(^([ \t]|\xc2\xa0)+|([ \t]|\xc2\xa0)+$)", RE2::Latin1);
  Split result;
  std::size_t line = 1;
  Row row{line};
  re2::StringPiece unread(content.data(), content.size());
  for (std::string quoted, rest, end; !unread.empty() && RE2::Consume(&unread, cell, &quoted, &rest, &end);) {
    line += std::ranges::count(quoted, '\n') + (end == "\n" ? 1 : 0);
    std::string value = absl::StrReplaceAll(quoted, {{"\"\"", "\""}}).append(rest);
    RE2::GlobalReplace(&value, blanks, "");
    if (separator != ' ' || !value.empty()) row.cells.push_back(std::move(value));
    result.quote_is_open = end.empty();
    if (end != "\n" && !end.empty()) continue;
    const bool has_separator = row.cells.size() > 1;
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    result.rows_with_separator += has_separator && !row.cells.empty() && !end.empty() ? 1 : 0;
    if (!row.cells.empty() || end.empty()) result.rows.push_back(std::move(row));
    row = {line};
  }
  return result;
}

}  // namespace

std::vector<Row> parse_table(std::string content) {
  content = plain_text(std::move(content));
  Split result;
  // The rarest in names and numbers come first. A line feed splits no line.
  for (const char separator : {'\t', ';', '|', ',', ' ', '\n'}) {
    if (content.find(separator) == std::string::npos) continue;
    result = split(content, separator);
    if (2 * result.rows_with_separator > result.rows.size()) break;
  }
  if (result.quote_is_open) fail_input("line {}: a quotation mark is never closed", result.rows.back().line);
  return std::move(result.rows);
}

}  // namespace qfuse::data
