#pragma once

#include "qfuse/session.h"

namespace qfuse::cli {

/// Runs `work`, which must call the Progress that it gets now and then. Ctrl-C and its kin end the process only once
/// that call has unwound the work, which removes what it has half written. A second signal ends it at once.
void with_orderly_interruption(const Progress& progress, const std::function<void(const Progress&)>& work);

}  // namespace qfuse::cli
