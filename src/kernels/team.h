// Threads that stay together from layer to layer.
//
// An OpenMP region ends only when all its threads have come by, so on a busy machine a region per layer waits a time
// slice per layer. A team is one region for many jobs. Each thread starts on its own share of a job and then helps with
// the others', and a job is over when its work is done, whoever did it.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace qfuse::kernels {

/// Runs `body` on the calling thread, with the others standing by for share_work(). Exceptions pass through.
/// 0 stands for one thread per core.
void with_team(int threads, FunctionRef<void()> body);

/// Calls `work(piece)`, which must not throw, for `shares * pieces_per_share` pieces. Outside with_team(), it forms a
/// team of `threads` for this job alone.
void share_work(int threads, int shares, int pieces_per_share, FunctionRef<void(int)> work);

/// How often this thread has called share_work(), which tells whether a team would pay.
std::uint64_t jobs_shared();

}  // namespace qfuse::kernels
