// What defines the commands' options.
#pragma once

#include <CLI/CLI.hpp>

#include "arguments.h"
#include "options/table.h"

namespace qfuse::cli {

CLI::Option* add_option(CLI::App& app, const options::Option& option);

/// For an option that only the command line has.
template <class T>
CLI::Option* add_option(CLI::App& app, const std::string& name, T& target, const std::string& placeholder,
                        const std::string& help) {
  return app.add_option(name, target, help)->option_text(placeholder);
}

/// One of the main job's options, for another command, whose help has no groups for them.
void add_job_option(CLI::App& app, Arguments& arguments, const std::string& name);

void add_model(CLI::App& app, const std::string& name, std::filesystem::path& path, const std::string& description);
void add_printing(CLI::App& app, Arguments& arguments);
void add_model_output(CLI::App& app, Arguments& arguments);

/// --data and what shapes it. Only the main job can do without.
void add_data(CLI::App& app, Arguments& arguments);

/// For a command that calls labels_for(). It comes after add_data or add_common.
CLI::Option* add_labels(CLI::App& app, Arguments& arguments);

/// For every command that runs a model: add_data, add_printing, --threads and --isa.
void add_common(CLI::App& app, Arguments& arguments);

void add_quantize(CLI::App& app, Arguments& arguments);
void add_compare(CLI::App& app, Arguments& arguments);

/// Gives the command a --help of 80 columns that ends in `epilogue`, and a --help-all that adds the groups whose
/// names begin with "Advanced". Call it after the other options are there.
void add_help(CLI::App& app, std::string epilogue);

}  // namespace qfuse::cli
