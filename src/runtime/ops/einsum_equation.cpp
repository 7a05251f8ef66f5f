#include "runtime/ops/einsum_equation.h"

#include <map>

#include "core/error.h"

namespace qfuse::runtime {
namespace {

constexpr std::string_view kEllipsis = "...", kArrow = "->";

Labels labels_of(std::string_view term, int ellipsis_axes) {
  const std::size_t ellipsis = term.find(kEllipsis);
  Labels labels;
  for (std::size_t at = 0; at < term.size(); ++at) {
    const char letter = term[at];
    if (at == ellipsis) {
      for (int label = -ellipsis_axes; label < 0; ++label) labels.push_back(label);
      at += kEllipsis.size() - 1;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      fail_input("expected letters and at most one ellipsis, found the term \"{}\"", term);
    }
  }
  return labels;
}

Labels input_labels(std::string_view term, std::size_t rank) {
  const std::size_t letters = labels_of(term, 0).size();
  Labels labels = labels_of(term, static_cast<int>(rank - std::min(rank, letters)));
  if (labels.size() != rank) fail_input("the term \"{}\" does not fit an operand of {} axes", term, rank);
  return labels;
}

using Occurrences = std::map<int, int>;

Labels implicit_output(const Occurrences& occurrences) {
  Labels labels;
  for (const auto& [label, count] : occurrences) {
    if (label < 0 || count == 1) labels.push_back(label);
  }
  return labels;
}

Labels explicit_output(std::string_view term, Occurrences unused) {
  Labels labels = labels_of(term, unused.empty() ? 0 : std::max(0, -unused.begin()->first));
  for (const int label : labels) {
    if (unused.erase(label) == 0) fail_input("the output \"{}\" repeats a letter or has one that no input has", term);
  }
  return labels;
}

}  // namespace

Equation parse_equation(std::string equation, std::span<const std::size_t> ranks) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find(kArrow);
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(ranks)) {
    fail_input("the equation \"{}\" does not fit {} operands", equation, ranks.size());
  }
  Equation result;
  Occurrences occurrences;
  for (const std::size_t rank : ranks) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    for (const int label : result.inputs.emplace_back(input_labels(term, rank))) ++occurrences[label];
  }
  result.output = arrow == std::string::npos ? implicit_output(occurrences)
                                             : explicit_output(equation.substr(arrow + kArrow.size()), occurrences);
  return result;
}

}  // namespace qfuse::runtime
