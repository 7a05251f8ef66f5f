// Reads the JSON files that users write or edit, and refuses whatever it does not know.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "options/words.h"

namespace qfuse::options {

using Json = nlohmann::ordered_json;

/// Comments are allowed; a key that stands twice is not. Errors leave it to the caller to name the file.
Json read_json(const std::filesystem::path& path);

/// One JSON object.
class Fields {
 public:
  Fields(const Json& object, std::string place, const std::vector<std::string>& known);

  /// Null if absent.
  const Json* find(const std::string& key) const;

  template <class T>
  std::optional<T> optional(const std::string& key) const {
    const Json* value = find(key);
    if (!value) return std::nullopt;
    try {
      if (std::is_integral_v<T> && !std::is_same_v<T, bool> &&
          (!value->is_number_integer() || Json(value->get<T>()) != *value))
        fail_value(key, "a whole number");
      return value->get<T>();
    } catch (const Json::exception&) {
      fail_value(key, "another kind of value");
    }
  }

  template <class T>
  T required(const std::string& key) const {
    std::optional<T> value = optional<T>(key);
    if (!value) fail_input("{}\"{}\" is missing", place_, key);
    return *std::move(value);
  }

  /// The items of an array or object. Empty if the key is absent.
  const Json& array(const std::string& key) const;
  const Json& object(const std::string& key) const;

  /// The meaning of one of the words.
  template <class Enum = ElementType>
  std::optional<Enum> choice(const std::string& key, const Words& words) const {
    const std::optional<std::string> word = optional<std::string>(key);
    if (!word) return std::nullopt;
    const auto found = std::ranges::find(words, *word, &Word::text);
    if (found == words.end()) fail_value(key, "one of " + listed(texts_of(words)));
    return static_cast<Enum>(found->value);
  }

  /// Throws UnsupportedError if "version" is newer than `newest`.
  void expect_version(int newest) const;

  [[noreturn]] void fail_value(const std::string& key, const std::string& expected) const;

 private:
  const Json& object_;
  std::string place_;
};

}  // namespace qfuse::options
