#include <fcntl.h>

#include "commands.h"
#include "job_steps.h"

namespace qfuse::cli {
namespace {

ExitStatus execute(const Arguments& arguments) {
  const bool takes_folder = is_folder(arguments.model);
  if (!takes_folder && !arguments.suffix.empty())
    throw InputError("--suffix: it names the graphs of a folder, and this is a file");
  if (takes_folder && arguments.command != Command::quantize && arguments.command != Command::compare &&
      arguments.command != Command::bench)
    throw InputError(arguments.model.string() + ": this command takes one graph's file, and not a folder");
  switch (arguments.command) {
    case Command::quantize: return takes_folder ? quantize_folder_command(arguments) : quantize_command(arguments);
    case Command::compare: return takes_folder ? compare_folders_command(arguments) : compare_command(arguments);
    case Command::calibrate: print(calibrate_command(arguments), arguments); break;
    case Command::run: print(run_command(arguments), arguments); break;
    case Command::bench:
      takes_folder ? print(bench_folder_command(arguments), arguments) : print(bench_command(arguments), arguments);
      break;
    case Command::convert: print(convert_command(arguments), arguments); break;
    case Command::inspect:
      if (arguments.target) {
        print(audit_command(arguments, *arguments.target), arguments);
      } else {
        print(inspect_command(arguments), arguments);
      }
      break;
  }
  return ExitStatus::done;
}

int fail(ExitStatus status, std::string_view kind, std::string_view message) {
  print_error(kind, message);
  return static_cast<int>(status);
}

}  // namespace
}  // namespace qfuse::cli

int main(int count, char** words) {
  using namespace qfuse::cli;
  // Otherwise the first file that is opened would take a closed stream's number, and get what is printed there.
  for (const int stream : {0, 1, 2}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  try {
    const auto arguments = parse_arguments(count, words);
    return static_cast<int>(arguments ? execute(*arguments) : ExitStatus::done);
  } catch (const qfuse::InputError& error) {
    return fail(ExitStatus::bad_input, "error", error.what());
  } catch (const qfuse::UnsupportedError& error) {
    return fail(ExitStatus::unsupported, "unsupported", error.what());
  } catch (const std::bad_alloc&) {
    return fail(ExitStatus::unsupported, "unsupported", "the job needs more memory than this machine has");
  } catch (const std::exception& error) {
    return fail(ExitStatus::our_fault, "internal error, please report it", error.what());
  }
}
