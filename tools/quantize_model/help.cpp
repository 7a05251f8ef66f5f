#include <sstream>

#include "common_options.h"

namespace qfuse::cli {
namespace {

constexpr std::size_t kWidth = 80, kIndent = 24;

bool is_advanced(const std::string& group) { return group.starts_with("Advanced"); }

/// `line`, and then the words from column `indent` on.
std::string wrapped(std::string line, const std::string& words, std::size_t indent) {
  std::string lines;
  std::istringstream stream(words);
  for (std::string word; stream >> word;) {
    if (line.size() + 1 + word.size() > kWidth) lines += std::exchange(line, "") + '\n';
    line.resize(std::max(indent, line.empty() ? 0 : line.size() + 1), ' ');
    line += word;
  }
  return lines + line + '\n';
}

std::string value_of(const CLI::Option& option) {
  if (option.get_expected_min() == 0) return "";
  return " " + (option.get_option_text().empty() ? "VALUE" : option.get_option_text());
}

std::string lines_of(const CLI::Option& option) {
  std::string left = "  ";
  for (const std::string& letter : option.get_snames()) left += "-" + letter + ", ";
  left += option.get_positional() ? option.get_name(true) : option.get_name() + value_of(option);
  const std::string& description = option.get_description();
  if (description.empty()) return left + '\n';
  if (left.size() + 2 <= kIndent) return wrapped(left, description, kIndent);
  if (left.size() + 2 + description.size() <= kWidth) return left + "  " + description + '\n';
  return left + '\n' + wrapped("", description, kIndent);
}

std::string usage_of(const CLI::App& app) {
  std::string usage = "Usage: " + app.get_name();
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional()) usage += " " + option->get_name(true) + (option->get_expected_max() > 1 ? "..." : "");
  }
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_positional() || !option->get_required()) continue;
    usage += " " + (option->get_snames().empty() ? option->get_name() : "-" + option->get_snames()[0]);
    usage += value_of(*option);
  }
  return usage + " [OPTIONS]\n";
}

std::string help_of(const CLI::App& app, bool all) {
  std::vector<std::string> groups = app.get_groups();
  std::erase_if(groups, [&](const std::string& group) { return group.empty() || (!all && is_advanced(group)); });
  std::ranges::stable_sort(groups, {}, is_advanced);
  std::string help = usage_of(app) + wrapped("", app.get_description(), 0);
  for (const std::string& group : groups) {
    help += group == app.get_help_ptr()->get_group() ? "\n" : "\n" + group + ":\n";
    for (const CLI::Option* option : app.get_options()) {
      if (option->get_group() == group && option != app.get_help_ptr()) help += lines_of(*option);
    }
  }
  return help;
}

}  // namespace

void add_help(CLI::App& app, std::string epilogue) {
  const bool has_more = std::ranges::any_of(app.get_groups(), is_advanced);
  app.set_help_all_flag("--help-all", "Show the rarer options too")
      ->group(has_more ? app.get_help_ptr()->get_group() : "");
  app.formatter_fn(
      [epilogue = std::move(epilogue)](const CLI::App* command, const std::string&, CLI::AppFormatMode mode) {
        return help_of(*command, mode == CLI::AppFormatMode::All) + '\n' + epilogue;
      });
}

}  // namespace qfuse::cli
