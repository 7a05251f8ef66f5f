#pragma once

namespace qfuse::runtime {

/// An attribute of our own for random ops: a text that settles their numbers, which are then the same on each run.
inline constexpr char kPinnedTo[] = "qfuse_pinned_to";

}  // namespace qfuse::runtime
