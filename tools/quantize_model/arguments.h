#pragma once

#include "qfuse/qfuse.h"

namespace qfuse::cli {

enum class Command { quantize, calibrate, compare, run, bench, convert, inspect };

enum class ExitStatus { done = 0, our_fault = 1, bad_input = 2, below_bar = 3, unsupported = 4 };

struct QuantizeArguments {
  QuantizeOptions options;
  std::filesystem::path config;
  std::vector<std::filesystem::path> statistics;
  std::filesystem::path plan;
  std::filesystem::path plan_output;
  std::filesystem::path html;
  bool verbose = false;
};

struct CompareArguments {
  std::vector<std::filesystem::path> candidates;
  std::filesystem::path html;
  std::size_t layer_samples = CompareOptions{}.layer_samples;
  std::optional<std::size_t> damage_samples;
  Thresholds thresholds;
};

struct Arguments {
  Command command = Command::quantize;
  std::filesystem::path model;
  std::filesystem::path data;
  DataOptions data_options;
  std::filesystem::path output;
  QuantizeArguments quantize;
  CompareArguments compare;
  SaveOptions save;
  std::string suffix;
  RunOptions run;
  Shard shard;
  std::optional<Target> target;  // of convert and inspect; the other commands have theirs in `quantize`
  double seconds = 1;
  std::optional<std::size_t> prompt_tokens;
  bool profile = false;
  bool json = false;
  bool quiet = false;
};

/// Empty if it has answered --help or --version. Throws InputError for bad usage.
std::optional<Arguments> parse_arguments(int count, char** words);

}  // namespace qfuse::cli
