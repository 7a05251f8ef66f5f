#pragma once

#include "compare_command.h"
#include "quantize_command.h"

namespace qfuse::cli {

enum class Command { quantize, calibrate, compare, run, bench, convert, inspect };

struct Arguments {
  Command command = Command::quantize;
  std::filesystem::path model;
  std::filesystem::path data;
  DataOptions data_options;
  std::filesystem::path output;
  QuantizeArguments quantize;
  CompareArguments compare;
  Format format = Format::qdq;
  SaveOptions save;
  RunOptions run;
  Shard shard;
  std::optional<Target> target;  // of convert and inspect; the other commands have theirs in `quantize`
  double seconds = 1;
  bool profile = false;
  bool json = false;
  bool quiet = false;
};

/// Empty if it has answered --help or --version. Throws InputError for bad usage.
std::optional<Arguments> parse_arguments(int count, char** words);

}  // namespace qfuse::cli
