#pragma once

#include "exit_status.h"
#include "qfuse/qfuse.h"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace qfuse::cli {

struct Arguments;

struct CompareArguments {
  std::filesystem::path candidate;
  std::filesystem::path labels;
};

void add_compare(CLI::App& app, Arguments& arguments);
ExitStatus compare_command(const Arguments& arguments);

}  // namespace qfuse::cli
