// The options that several commands have.
#pragma once

#include <CLI/CLI.hpp>

#include "arguments.h"

namespace qfuse::cli {

/// Accepts the names, and suggests one for a word that is close.
CLI::Validator one_of(const std::vector<std::string>& names);

/// The first choice is the default.
template <class T>
CLI::Option* add_choice(CLI::App& app, const std::string& name, T& target,
                        const std::vector<std::pair<std::string, T>>& choices, const std::string& description) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& [word, value] : choices) names.push_back(word);
  const auto store = [&target, choices](const std::string& word) {
    target = std::ranges::find(choices, word, &std::pair<std::string, T>::first)->second;
  };
  return app.add_option_function<std::string>(name, store, description)
      ->check(one_of(names))
      ->option_text(CLI::detail::join(names, "|"));
}

template <class T>
CLI::Option* add_target(CLI::App& app, T& target, const std::string& description) {
  std::vector<std::pair<std::string, T>> choices;
  for (const Target each : kTargets) choices.emplace_back(name_of(each), each);
  return add_choice<T>(app, "--target", target, choices, description);
}

void add_model(CLI::App& app, const std::string& name, std::filesystem::path& path, const std::string& description);
void add_format(CLI::App& app, Format& format);
CLI::Option* add_input_shapes(CLI::App& app, QuantizeOptions& options);
void add_printing(CLI::App& app, Arguments& arguments);
void add_model_output(CLI::App& app, Arguments& arguments);

/// --data and what shapes it. Only the main job can do without.
void add_data(CLI::App& app, Arguments& arguments);

/// For a command that calls labels_for(). It comes after add_data or add_common.
void add_labels(CLI::App& app, Arguments& arguments);

/// For every command that runs a model: add_data, add_printing, --threads and --isa.
void add_common(CLI::App& app, Arguments& arguments);

}  // namespace qfuse::cli
