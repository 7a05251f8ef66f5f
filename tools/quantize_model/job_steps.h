// What several commands do before and after their work.
#pragma once

#include <iostream>

#include "arguments.h"

namespace qfuse::cli {

Progress progress_for(const Arguments& arguments);

/// Finds the usual mistakes before the work, and not after it.
void check_output(const Arguments& arguments);

template <class Outcome>
void print(const Outcome& outcome, const Arguments& arguments) {
  if (arguments.json) {
    std::cout << as_json(outcome);
  } else if (!arguments.quiet || arguments.command == Command::compare) {
    std::cout << as_text(outcome);
  }
  if (!std::cout.flush()) throw InputError("standard output cannot be written");
}

}  // namespace qfuse::cli
