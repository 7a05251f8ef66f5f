#include "data/name_index.h"

#include "data/listing.h"

namespace qfuse::data {
namespace {

namespace fs = std::filesystem;

/// A dot may be part of a name, so only the extensions of samples go.
std::string without_extension(fs::path path) {
  return (kind_of_file(path) ? path.replace_extension() : path).generic_string();
}

/// "b/c" and "c", for "a/b/c".
std::vector<std::string> ends_of(const std::string& path) {
  std::vector<std::string> ends;
  for (std::size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1))
    ends.push_back(path.substr(slash + 1));
  return ends;
}

}  // namespace

void NameIndex::Names::add(const std::string& path, std::size_t row) {
  whole[path].push_back(row);
  for (const std::string& end : ends_of(path)) ends[end].push_back(row);
}

std::vector<std::size_t> NameIndex::Names::find(const std::string& path) const {
  if (whole.contains(path)) return whole.at(path);
  if (ends.contains(path)) return ends.at(path);
  for (const std::string& end : ends_of(path)) {
    if (whole.contains(end)) return whole.at(end);
  }
  return {};
}

NameIndex::NameIndex(const std::vector<Row>& rows, std::size_t column) {
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::string cell(rows[row].cell(column));
    std::ranges::replace(cell, '\\', '/');
    const fs::path path = fs::path(cell).lexically_normal();
    with_extension_.add(path.generic_string(), row);
    without_extension_.add(without_extension(path), row);
  }
}

std::vector<std::size_t> NameIndex::find(const fs::path& file) const {
  std::vector<std::size_t> rows = with_extension_.find(file.generic_string());
  return rows.empty() ? without_extension_.find(without_extension(file)) : rows;
}

}  // namespace qfuse::data
