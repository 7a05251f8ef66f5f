#pragma once

#include "arguments.h"
#include "results.h"

namespace qfuse::cli {

RunOutcome run_command(const Arguments& arguments);
BenchOutcome bench_command(const Arguments& arguments);
InspectOutcome convert_command(const Arguments& arguments);
InspectOutcome inspect_command(const Arguments& arguments);
AuditOutcome audit_command(const Arguments& arguments, Target target);

}  // namespace qfuse::cli
