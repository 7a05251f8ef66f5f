#include "options/table.h"

#include <set>

#include "api/c/handles.h"
#include "pipeline/plan_access.h"
#include "support/catch.h"
#include "support/scratch_folder.h"

namespace qfuse::options {
namespace {

/// The value of a field as C spells it. Rules show how many there are.
template <class T>
std::string spelled(T* member) {
  const std::optional value = *member;
  return value ? text("{}", *value) : "";
}
std::string spelled(const Choice& choice) {
  const auto word = std::ranges::find(choice.words, choice.value, &Word::value);
  return word == choice.words.end() ? "" : std::string(word->text);
}
std::string spelled(const Rule& rule) { return std::to_string(rule.job->nodes.size() + rule.job->include.size()); }
std::string spelled(const InputShapes& shapes) {
  return shapes.job->input_shapes.empty() ? "" : text("{}", shapes.job->input_shapes.at("").at(0));
}

std::string value_in(const Table& table, const std::string& name) {
  return std::visit([](const auto& field) { return spelled(field); }, find(table, name).field);
}

/// Through C, gives each option a value that it did not have.
template <class Options>
void change_all(qfuse_options& handle, Options& changed) {
  for (const Option& option : table_of(changed)) {
    CAPTURE(option.name);
    const std::string before = value_in(table_of(changed), option.name);
    std::string word = "17";
    if (std::holds_alternative<bool*>(option.field)) word = before == "true" ? "false" : "true";
    if (std::holds_alternative<Rule>(option.field)) word = std::to_string(std::stoi(before) + 1);
    if (const auto* choice = std::get_if<Choice>(&option.field)) word = choice->words.back().text;
    CHECK(qfuse_options_set(&handle, option.name.c_str(), word.c_str()) == QFUSE_OK);
    CHECK(before != word);
    CHECK(value_in(table_of(changed), option.name) == word);
  }
}

TEST_CASE("no two options share a name or a place in a plan") {
  QuantizeOptions job;
  std::set<std::string> keys;
  std::set<int> places;
  for (const Option& option : table_of(job)) {
    CAPTURE(option.name);
    CHECK(keys.insert(option.key()).second);
    CHECK((option.plan_place == 0 || places.insert(option.plan_place).second));
  }
}

TEST_CASE("C sets each option of the table") {
  qfuse_options handle;
  change_all(handle, handle.options);
  change_all(handle, handle.options.run);
  CHECK(qfuse_options_set(&handle, "weights", "float16") == QFUSE_BAD_INPUT);
  CHECK(qfuse_options_set(&handle, "mode", "auto") == QFUSE_BAD_INPUT);
}

TEST_CASE("a plan keeps each option that has a place in it") {
  qfuse_options handle;
  change_all(handle, handle.options);
  const testing::ScratchFolder folder;
  PlanAccess::wrap({"", "", {handle.options, true}}).save(folder / "plan.json");
  QuantizeOptions loaded = PlanAccess::contents(Plan::load(folder / "plan.json")).settings;
  for (const Option& option : table_of(loaded)) {
    CAPTURE(option.name);
    if (option.plan_place > 0)
      CHECK(value_in(table_of(loaded), option.name) == value_in(table_of(handle.options), option.name));
  }
}

TEST_CASE("each treatment has its own word") {
  for (const Word& word : treatments()) CHECK(name_of(static_cast<Treatment>(word.value)) == word.text);
}

}  // namespace
}  // namespace qfuse::options
