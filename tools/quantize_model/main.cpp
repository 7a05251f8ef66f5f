#include <iostream>

#include "commands.h"

namespace qfuse::cli {
namespace {

enum ExitStatus { kDone = 0, kOurFault = 1, kBadInput = 2, kUnsupported = 4 };

template <class Outcome>
void print(const Outcome& outcome, const Arguments& arguments) {
  if (arguments.json) {
    std::cout << as_json(outcome);
  } else if (!arguments.quiet || arguments.command == Command::compare) {
    std::cout << as_text(outcome);
  }
  if (!std::cout.flush()) throw InputError("standard output cannot be written");
}

void execute(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::compare: return print(compare_command(arguments), arguments);
    case Command::run: return print(run_command(arguments), arguments);
    case Command::bench: return print(bench_command(arguments), arguments);
    case Command::convert: return print(convert_command(arguments), arguments);
    case Command::inspect: return print(inspect_command(arguments), arguments);
    case Command::quantize: break;
  }
  const QuantizeOutcome outcome = quantize_command(arguments);
  print(outcome, arguments);
  for (const std::string& warning : outcome.report.warnings) std::cerr << "warning: " << warning << '\n';
}

int fail(ExitStatus status, std::string_view kind, std::string_view message) {
  std::cerr << "quantize-model: " << kind << ": " << message << '\n';
  return status;
}

}  // namespace
}  // namespace qfuse::cli

int main(int count, char** words) {
  using namespace qfuse::cli;
  try {
    if (const auto arguments = parse_arguments(count, words)) execute(*arguments);
    return kDone;
  } catch (const qfuse::InputError& error) {
    return fail(kBadInput, "error", error.what());
  } catch (const qfuse::UnsupportedError& error) {
    return fail(kUnsupported, "unsupported", error.what());
  } catch (const std::bad_alloc&) {
    return fail(kUnsupported, "unsupported", "the job needs more memory than this machine has");
  } catch (const std::exception& error) {
    return fail(kOurFault, "internal error, please report it", error.what());
  }
}
