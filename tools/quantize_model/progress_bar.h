#pragma once

#include "qfuse/session.h"

namespace qfuse::cli {

/// Draws on standard error, and clears the line when the last copy of the callback is gone.
/// Empty where standard error is no terminal.
Progress make_progress_bar();

}  // namespace qfuse::cli
