// Threads that stay together from job to job.
//
// Each starts on its own share of a job and then helps with the others', and a job is over when its work is done,
// whoever did it. An OpenMP region would not serve: it ends only when all its threads have come by, which on a busy
// machine takes a time slice; it hangs in a forked child; and it ends the process if a thread cannot start.
#pragma once

#include "core/function_ref.h"
#include "qfuse/kernels.h"

namespace qfuse::kernels {

/// Calls `work(piece)` for `shares * pieces_per_share` pieces, on the calling thread and up to `threads - 1` others,
/// which end when it does. The first exception passes through, once all pieces are done.
void share_work(int threads, int shares, int pieces_per_share, FunctionRef<void(int)> work);

/// Runs `job` with the threads that an engine's pool lends, up to `most`, as the team behind share_work(). They are
/// woken once for the whole job, and not for each layer. Returns how many threads came in time to take part.
int with_lent_team(int most, const compute::ThreadPool& pool, FunctionRef<void()> job);

}  // namespace qfuse::kernels
