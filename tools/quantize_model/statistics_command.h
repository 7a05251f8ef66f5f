// The calibrate command, and the main job's --stats.
#pragma once

#include "quantize_command.h"

namespace qfuse::cli {

void add_calibrate(CLI::App& app, Arguments& arguments);
void calibrate_command(const Arguments& arguments);

/// It comes after add_common.
void add_stats(CLI::App& app, QuantizeArguments& arguments);
Statistics merged_statistics(const std::vector<std::filesystem::path>& paths);

}  // namespace qfuse::cli
