#include "job_steps.h"

#include <fmt/format.h>
#include <unistd.h>

#include "progress_bar.h"

namespace qfuse::cli {

namespace fs = std::filesystem;

Progress progress_for(const Arguments& arguments) { return arguments.quiet ? Progress{} : make_progress_bar(); }

void check_output(const Arguments& arguments) {
  const fs::path& path = arguments.output;
  std::error_code error;
  for (const fs::path& input : {arguments.model, arguments.data}) {
    if (fs::equivalent(path, input, error))
      throw InputError(fmt::format("{}: the output would replace an input", path.string()));
  }
  if (arguments.command == Command::run) return;
  if (fs::is_directory(path, error))
    throw InputError(fmt::format("{}: expected a file to write, found a folder", path.string()));
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access(folder.c_str(), W_OK) != 0) {
    throw InputError(fmt::format("{}: cannot be written: {}", path.string(), std::generic_category().message(errno)));
  }
}

}  // namespace qfuse::cli
