// How options and files spell the values of enums.
#pragma once

#include <vector>

#include "qfuse/rules.h"
#include "qfuse/target.h"

namespace qfuse::options {

/// It holds any enum as a number, so that the code that reads words is compiled once.
struct Word {
  template <class Enum>
  Word(std::string_view spelling, Enum meaning) : text(spelling), value(static_cast<int>(meaning)) {}

  std::string_view text;
  int value;
};

using Words = std::vector<Word>;

/// For values that have a name_of().
template <class Values = std::initializer_list<ElementType>>
Words named(const Values& values) {
  Words words;
  for (const auto value : values) words.emplace_back(name_of(value), value);
  return words;
}

Words weight_types();
Words activation_types();
Words treatments();

std::vector<std::string> texts_of(const Words& words);

/// Throws InputError, with a list, if `text` is none of the words.
int value_of(std::string_view text, const Words& words);

}  // namespace qfuse::options
