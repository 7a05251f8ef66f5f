#pragma once

#include "arguments.h"
#include "results.h"

namespace qfuse::cli {

ExitStatus quantize_command(const Arguments& arguments);
ExitStatus compare_command(const Arguments& arguments);
ExitStatus quantize_folder_command(const Arguments& arguments);
ExitStatus compare_folders_command(const Arguments& arguments);
RunOutcome calibrate_command(const Arguments& arguments);
RunOutcome run_command(Arguments arguments);
BenchOutcome bench_command(const Arguments& arguments);
GenerationSpeed bench_folder_command(Arguments arguments);
InspectOutcome convert_command(const Arguments& arguments);
InspectOutcome inspect_command(const Arguments& arguments);
AuditOutcome audit_command(const Arguments& arguments, Target target);

}  // namespace qfuse::cli
