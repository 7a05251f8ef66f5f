#include "options/json_fields.h"

#include "core/suggest.h"
#include "io/files.h"

namespace qfuse::options {

Json read_json(const std::filesystem::path& path) {
  constexpr int kDeepest = 16;
  const std::string content = io::read_file(path);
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

void Fields::expect_version(int newest) const {
  const int version = required<int>("version");
  if (version < 1) fail_value("version", "1 or more");
  if (version > newest) fail_unsupported("its version is {}, and this release reads up to {}", version, newest);
}

void Fields::fail_value(const std::string& key, const std::string& expected) const {
  fail_input("{}\"{}\": expected {}, found {:.60}", place_, key, expected, find(key) ? find(key)->dump() : "none");
}

}  // namespace qfuse::options
