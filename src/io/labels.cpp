#include <charconv>
#include <sstream>

#include "core/error.h"
#include "io/files.h"
#include "qfuse/data.h"

namespace qfuse {
namespace {

std::vector<std::int64_t> parse_labels(std::string content) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (content.starts_with(kByteOrderMark)) content.erase(0, kByteOrderMark.size());
  std::istringstream lines(content);
  std::vector<std::int64_t> labels;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const std::size_t begin = line.find_first_not_of(" \t\r");
    if (begin == std::string::npos) continue;
    const std::string_view word = std::string_view(line).substr(begin, line.find_last_not_of(" \t\r") + 1 - begin);
    const auto [end, error] = std::from_chars(word.begin(), word.end(), labels.emplace_back());
    if (error != std::errc{} || end != word.end() || labels.back() < 0) {
      fail_input("line {}: expected one class index, a whole number from 0, found {:?}", number, word.substr(0, 40));
    }
  }
  if (labels.empty()) fail_input("expected one class index per line, found none");
  return labels;
}

}  // namespace

std::vector<std::int64_t> read_labels(const std::filesystem::path& path) {
  try {
    return parse_labels(io::InputFile(path).read_all());
  } catch (...) {
    rethrow_in(path.string());
  }
}

}  // namespace qfuse
