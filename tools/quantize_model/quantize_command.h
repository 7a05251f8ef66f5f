#pragma once

#include "exit_status.h"
#include "qfuse/qfuse.h"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace qfuse::cli {

struct Arguments;

struct QuantizeArguments {
  QuantizeOptions options;
  std::filesystem::path config;
  std::vector<std::filesystem::path> statistics;
  std::filesystem::path plan;
  std::filesystem::path plan_output;
  std::filesystem::path html;
};

void add_quantize(CLI::App& app, Arguments& arguments);
ExitStatus quantize_command(const Arguments& arguments);

}  // namespace qfuse::cli
