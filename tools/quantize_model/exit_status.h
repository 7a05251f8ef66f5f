#pragma once

namespace qfuse::cli {

enum class ExitStatus { done = 0, our_fault = 1, bad_input = 2, below_bar = 3, unsupported = 4 };

}  // namespace qfuse::cli
