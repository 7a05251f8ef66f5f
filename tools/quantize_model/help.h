#pragma once

#include <string>

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace qfuse::cli {

/// Gives the command a --help of 80 columns that ends in `epilogue`, and a --help-all that adds the groups whose
/// names begin with "Advanced". Call it after the other options are there.
void add_help(CLI::App& app, std::string epilogue);

}  // namespace qfuse::cli
