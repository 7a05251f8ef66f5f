// What several commands do before and after their work.
#pragma once

#include <iostream>

#include "arguments.h"
#include "messages.h"

namespace qfuse::cli {

Progress progress_for(const Arguments& arguments);

/// The samples of --data, from their start. Each note about them is printed once, however often they are opened.
std::unique_ptr<DataSource> open_samples(const Arguments& arguments, const Model& model);
std::unique_ptr<DataSource> open_samples(const Arguments& arguments, const Folder& folder);

Folder open_folder(const Arguments& arguments, const std::filesystem::path& place);

/// Those of the command line, after those of --config.
QuantizeOptions job_options(const Arguments& arguments);

/// The class indexes of those samples, from --labels or class sub-folders. Empty if there is neither.
std::vector<std::int64_t> labels_for(const Arguments& arguments, const Model& model);

/// Finds the usual mistakes before the work, and not after it.
void check_output(const Arguments& arguments, const std::filesystem::path& path,
                  std::vector<std::filesystem::path> taken = {});

/// The same for a page, which must also keep out of the folders that the command reads or writes.
void check_output_beside_folders(const Arguments& arguments, const std::filesystem::path& path,
                                 std::vector<std::filesystem::path> taken);

inline constexpr char kCalibratedOnThese[] =
    "These samples also served to calibrate. Run compare on others for a figure that you can rely on.";

/// Prints the warnings, and that the bar was missed.
ExitStatus finish_job(const Arguments& arguments, const std::vector<std::string>& warnings, bool acceptable);

/// Puts the outcome of the thresholds, if there are any, in front of a page's verdict.
void note_bar(CandidateReport& report, const Thresholds& bar, const std::vector<std::string>& misses);

/// Prints both lists, and says whether the candidate failed.
bool report_problems(const std::string& candidate, const std::vector<std::string>& warnings,
                     const std::vector<std::string>& misses);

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
