#pragma once

#include "exit_status.h"
#include "qfuse/qfuse.h"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace qfuse::cli {

struct Arguments;

struct CompareArguments {
  std::vector<std::filesystem::path> candidates;
  std::filesystem::path html;
  std::size_t layer_samples = CompareOptions{}.layer_samples;
  std::optional<std::size_t> damage_samples;
  Thresholds thresholds;
};

void add_compare(CLI::App& app, Arguments& arguments);
ExitStatus compare_command(const Arguments& arguments);

}  // namespace qfuse::cli
