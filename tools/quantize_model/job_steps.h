// What several commands do before and after their work.
#pragma once

#include <iostream>

#include "arguments.h"
#include "messages.h"

namespace qfuse::cli {

Progress progress_for(const Arguments& arguments);

/// The samples of --data, from their start. Each note about them is printed once, however often they are opened.
std::unique_ptr<DataSource> open_samples(const Arguments& arguments, const Model& model);

/// The class indexes of those samples, from --labels or class sub-folders. Empty if there is neither.
std::vector<std::int64_t> labels_for(const Arguments& arguments, const Model& model);

/// Finds the usual mistakes before the work, and not after it.
void check_output(const Arguments& arguments, const std::filesystem::path& path,
                  std::vector<std::filesystem::path> taken = {});

template <class Outcome>
void print(const Outcome& outcome, const Arguments& arguments) {
  if (arguments.json) {
    std::cout << as_json(outcome);
  } else if (!arguments.quiet || arguments.command == Command::compare) {
    std::cout << printable(as_text(outcome));
  }
  if (!std::cout.flush()) throw InputError("standard output cannot be written");
}

}  // namespace qfuse::cli
