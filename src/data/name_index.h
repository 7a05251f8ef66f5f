#pragma once

#include <filesystem>
#include <unordered_map>

#include "data/table.h"

namespace qfuse::data {

/// Finds the rows whose cell in one column names a file. Either of the two may have more folders in front, and the
/// extension counts only where it tells rows apart.
class NameIndex {
 public:
  NameIndex(const std::vector<Row>& rows, std::size_t column);

  /// The indexes of the rows that match best.
  std::vector<std::size_t> find(const std::filesystem::path& file) const;

 private:
  using Rows = std::unordered_map<std::string, std::vector<std::size_t>>;

  struct Names {
    void add(const std::string& path, std::size_t row);
    std::vector<std::size_t> find(const std::string& path) const;

    Rows whole;
    Rows ends;  // what follows each slash
  };

  Names with_extension_;
  Names without_extension_;
};

}  // namespace qfuse::data
