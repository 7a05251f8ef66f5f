#include "options/words.h"

#include "core/error.h"
#include "formats/weight_format.h"

namespace qfuse::options {

namespace {

/// Options say "float8", and plans spell a tensor's type in full.
Words with_short_float8(Words words) {
  constexpr ElementType kFloat8 = ElementType::float8e4m3fn;
  words.emplace(std::ranges::find(words, name_of(kFloat8), &Word::text), "float8", kFloat8);
  return words;
}

}  // namespace

Words weight_types() {
  Words words;
  for (const formats::NumberFormat& format : formats::number_formats())
    words.emplace_back(name_of(format.type), format.type);
  return with_short_float8(std::move(words));
}

Words activation_types() {
  using enum ElementType;
  return with_short_float8(named({uint8, int8, float8e4m3fn, uint16, int16}));
}

Words treatments() {
  using enum Treatment;
  return {{"integer", integer},
          {"dynamic", dynamic},
          {"per-token", per_token},
          {"relaxed", relaxed},
          {"excluded", excluded}};
}

std::vector<std::string> texts_of(const Words& words) {
  std::vector<std::string> texts;
  for (const Word& word : words) texts.emplace_back(word.text);
  return texts;
}

int value_of(std::string_view text, const Words& words) {
  const auto found = std::ranges::find(words, text, &Word::text);
  if (found == words.end()) fail_input("expected one of {}, found \"{}\"", listed(texts_of(words)), text);
  return found->value;
}

}  // namespace qfuse::options

std::string_view qfuse::name_of(Treatment treatment) {
  return options::treatments().at(static_cast<std::size_t>(treatment)).text;
}
