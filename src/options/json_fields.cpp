#include "options/json_fields.h"

#include "core/suggest.h"
#include "io/files.h"

namespace qfuse {

std::string_view name_of(Treatment treatment) {
  constexpr std::string_view kNames[] = {"integer", "dynamic", "per-token", "relaxed", "excluded"};
  return kNames[static_cast<std::size_t>(treatment)];
}

Json read_json(const std::filesystem::path& path) {
  constexpr int kDeepest = 16;
  const std::string content = io::InputFile(path).read_all();
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) fail_input("it is UTF-16; save it as UTF-8");
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepest) fail_input("it is nested more than {} deep", kDeepest);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second)
      fail_input("the key {} stands twice", parsed.dump());
    return true;
  };
  try {
    return Json::parse(content, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail_input("{}", message.substr(message.find("] ") + 2, 200));
  }
}

Fields::Fields(const Json& object, std::string place, const std::vector<std::string>& known)
    : object_(object), place_(place.empty() ? "" : std::move(place) + ": ") {
  if (!object.is_object()) fail_input("{}expected an object, found {}", place_, object.type_name());
  for (const auto& item : object.items()) {
    if (std::ranges::count(known, item.key()) == 0)
      fail_input("{}unknown key \"{}\"{}", place_, item.key(), suggestion(item.key(), known));
  }
}

const Json* Fields::find(const std::string& key) const {
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json& Fields::array(const std::string& key) const {
  static const Json empty = Json::array();
  if (find(key) && !find(key)->is_array()) fail_value(key, "an array");
  return find(key) ? *find(key) : empty;
}

const Json& Fields::object(const std::string& key) const {
  static const Json empty = Json::object();
  if (find(key) && !find(key)->is_object()) fail_value(key, "an object");
  return find(key) ? *find(key) : empty;
}

std::optional<std::size_t> Fields::choice(const std::string& key, const std::vector<std::string>& words) const {
  const std::optional<std::string> word = optional<std::string>(key);
  if (!word) return std::nullopt;
  const auto found = std::ranges::find(words, *word);
  if (found == words.end()) fail_value(key, "one of " + listed(words));
  return found - words.begin();
}

std::optional<Treatment> Fields::treatment(const std::string& key) const {
  std::vector<std::string> words;
  for (int index = 0; index <= static_cast<int>(Treatment::excluded); ++index)
    words.emplace_back(name_of(static_cast<Treatment>(index)));
  const std::optional<std::size_t> index = choice(key, words);
  return index ? std::optional(static_cast<Treatment>(*index)) : std::nullopt;
}

std::optional<ElementType> Fields::type(const std::string& key, std::initializer_list<ElementType> types) const {
  std::vector<std::string> words;
  for (const ElementType each : types) words.emplace_back(name_of(each));
  const std::optional<std::size_t> index = choice(key, words);
  return index ? std::optional(types.begin()[*index]) : std::nullopt;
}

void Fields::expect_version(int newest) const {
  const int version = required<int>("version");
  if (version < 1) fail_value("version", "1 or more");
  if (version > newest) fail_unsupported("its version is {}, and this release reads up to {}", version, newest);
}

void Fields::fail_value(const std::string& key, const std::string& expected) const {
  fail_input("{}\"{}\": expected {}, found {:.60}", place_, key, expected, find(key) ? find(key)->dump() : "none");
}

}  // namespace qfuse
