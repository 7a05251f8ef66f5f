#include "core/suggest.h"

#include <numeric>

#include "core/error.h"

namespace qfuse {
namespace {

/// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1), above(row.size()), two_above(row.size());
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

/// The dashes that every option begins with make no two of them alike.
std::string comparable(std::string_view name) {
  return lower_case(name.substr(std::min(name.find_first_not_of('-'), name.size())));
}

}  // namespace

std::string lower_case(std::string_view word) {
  std::string result(word);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string suggestion(std::string_view wrong, const std::vector<std::string>& known) {
  constexpr std::size_t kLettersPerSlip = 3, kShortestPart = 3;
  const std::string typed = comparable(wrong);
  const std::string* best = nullptr;
  std::size_t least = 0;
  for (const std::string& name : known) {
    const std::string candidate = comparable(name);
    const std::size_t distance = edit_distance(typed, candidate);
    const bool is_slip = distance <= std::max(typed.size(), candidate.size()) / kLettersPerSlip;
    const bool is_part = typed.size() >= kShortestPart && candidate.find(typed) != std::string::npos;
    if ((is_slip || is_part) && (!best || distance < least)) {
      best = &name;
      least = distance;
    }
  }
  return best ? text("; did you mean \"{}\"?", *best) : "";
}

}  // namespace qfuse
