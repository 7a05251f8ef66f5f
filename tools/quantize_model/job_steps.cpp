#include "job_steps.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <set>

#include "progress.h"
#include "qfuse/inputs.h"

namespace qfuse::cli {
namespace {

namespace fs = std::filesystem;

DataOptions data_options(const Arguments& arguments) {
  if (arguments.data.empty()) throw InputError("--data is required");
  DataOptions options = arguments.data_options;
  // In a measurement, the repeats that fill a batch would count twice.
  options.fill_last_batch = arguments.command != Command::compare && options.labels.empty();
  options.note = [](const std::string& sentence) {
    static std::set<std::string> printed;
    if (printed.insert(sentence).second) print_note(sentence);
  };
  return options;
}

/// Also for files that do not exist yet.
bool same_place(const fs::path& first, const fs::path& second) {
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::absolute(first, error), error);
  return !place.empty() && place == fs::weakly_canonical(fs::absolute(second, error), error);
}

/// OUT.data, OUT.1.data and so on.
bool may_hold_weights_of(const fs::path& path, const fs::path& model) {
  const fs::path stem = fs::path(path).replace_extension();
  const bool numbered = stem.extension().string().find_first_not_of(".0123456789") == std::string::npos;
  return path.extension() == ".data" &&
         (same_place(stem, model) || (numbered && same_place(fs::path(stem).replace_extension(), model)));
}

}  // namespace

std::unique_ptr<DataSource> open_samples(const Arguments& arguments, const Model& model) {
  return open_data(arguments.data, model, data_options(arguments));
}

std::unique_ptr<DataSource> open_samples(const Arguments& arguments, const Folder& folder) {
  return open_data(arguments.data, folder, data_options(arguments));
}

Folder open_folder(const Arguments& arguments, const fs::path& place) {
  return Folder::open(place, arguments.quiet ? Note{} : print_note);
}

QuantizeOptions job_options(const Arguments& arguments) {
  const QuantizeArguments& own = arguments.quantize;
  QuantizeOptions options = own.options;
  options.nodes.clear();
  if (!own.config.empty()) read_config(own.config, options);
  options.nodes.insert(options.nodes.end(), own.options.nodes.begin(), own.options.nodes.end());
  options.run = arguments.run;
  if (options.work_folder.empty())
    options.work_folder = (arguments.output / "").lexically_normal().parent_path().string() + ".work";
  if (!arguments.quiet) show_progress_of(options);
  return options;
}

std::vector<std::int64_t> labels_for(const Arguments& arguments, const Model& model) {
  return labels_of(arguments.data, model, data_options(arguments));
}

Progress progress_for(const Arguments& arguments) { return arguments.quiet ? Progress{} : show_stages(); }

void check_output(const Arguments& arguments, const fs::path& path, std::vector<fs::path> taken) {
  std::error_code error;
  taken.insert(taken.end(), {arguments.model, arguments.data, arguments.data_options.labels});
  const auto replaces = [&](const fs::path& other) { return same_place(path, other) || is_part_of_input(path, other); };
  if (std::ranges::any_of(taken, replaces) || may_hold_weights_of(path, arguments.output))
    throw InputError(fmt::format("{}: the output would replace an input, or another output", path.string()));
  if (arguments.command == Command::run) return;
  if (fs::is_directory(path, error))
    throw InputError(fmt::format("{}: expected a file to write, found a folder", path.string()));
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access(folder.c_str(), W_OK) != 0) {
    throw InputError(fmt::format("{}: cannot be written: {}", path.string(), std::generic_category().message(errno)));
  }
}

void check_output_beside_folders(const Arguments& arguments, const fs::path& path, std::vector<fs::path> taken) {
  check_output(arguments, path, taken);
  taken.insert(taken.end(), {arguments.model, arguments.data});
  std::error_code error;
  const bool is_page = path.extension() == ".html" || path.extension() == ".htm";
  for (fs::path place = fs::absolute(path, error).parent_path(); place.has_relative_path();
       place = place.parent_path()) {
    const auto is_here = [&](const fs::path& folder) {
      return !folder.empty() && fs::equivalent(place, folder, error);
    };
    if (is_here(arguments.output) || (!is_page && fs::exists(path, error) && std::ranges::any_of(taken, is_here)))
      throw InputError(fmt::format("{}: the page would replace an input, or lie in another output", path.string()));
  }
}

ExitStatus finish_job(const Arguments& arguments, const std::vector<std::string>& warnings, bool acceptable) {
  for (const std::string& warning : warnings) print_warning(warning);
  if (acceptable) return ExitStatus::done;
  std::cerr << fmt::format("failed: {} was written, but misses the quality bar\n",
                           printable(arguments.output.string()));
  return ExitStatus::below_bar;
}

void note_bar(CandidateReport& report, const Thresholds& bar, const std::vector<std::string>& misses) {
  if (!bar.min_sqnr_db && !bar.min_top1_agreement && !bar.max_drop && !bar.forbid_saturation) return;
  report.passed = misses.empty();
  report.verdict =
      (misses.empty() ? "Passed. " : fmt::format("Failed: {}. ", fmt::join(misses, "; "))) + verdict(report.comparison);
}

bool report_problems(const std::string& candidate, const std::vector<std::string>& warnings,
                     const std::vector<std::string>& misses) {
  for (const std::string& warning : warnings) print_warning(fmt::format("{}: {}", candidate, warning));
  for (const std::string& miss : misses) std::cerr << printable(fmt::format("failed: {}: {}\n", candidate, miss));
  return !misses.empty();
}

}  // namespace qfuse::cli
