#include "kernels/team.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <memory>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

namespace qfuse::kernels {
namespace {

/// Spins until `is_ready`, or returns false after longer than the gaps between layers last.
template <class Condition>
bool spin_until(Condition is_ready) {
  constexpr std::chrono::microseconds kPatience{200};
  constexpr int kChecksPerClock = 64;
  for (std::chrono::steady_clock::time_point deadline{};;) {
    for (int check = 0; check < kChecksPerClock; ++check) {
      if (is_ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (deadline == std::chrono::steady_clock::time_point{}) deadline = now + kPatience;
    if (now > deadline) return false;
  }
}

/// Whether this thread is doing a piece of a job, or is there for nothing else.
thread_local bool is_at_work = false;

class Team {
 public:
  /// Threads from outside may follow() in place of those that it does not start.
  Team(int threads, bool starts_them) : shares_(threads) {
    try {
      for (int thread = 1; starts_them && thread < threads; ++thread)
        followers_.emplace_back([this, thread] { follow(thread); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): those that started take the others' shares
    }
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    dismiss();
    for (std::thread& follower : followers_) follower.join();
  }

  void dismiss() {
    dismissed_.store(true);
    announce();
  }

  void lead(int shares, int pieces_per_share, FunctionRef<void(int)> work) {
    const std::uint64_t pieces = std::uint64_t{1} * shares * pieces_per_share;
    const std::size_t used = std::min<std::size_t>(shares, shares_.size());
    work_ = &work;
    unfinished_.store(pieces, std::memory_order_relaxed);
    for (std::size_t i = 0; i < used; ++i)
      shares_[i].range.store(pieces * i / used | pieces * (i + 1) / used << kEndShift, std::memory_order_release);
    announce();
    is_at_work = true;
    help(0);
    is_at_work = false;
    while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) std::this_thread::yield();
    if (!failed_.load()) return;
    failed_.store(false);
    std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void follow(std::size_t thread) {
    const bool was_at_work = std::exchange(is_at_work, true);
    for (std::uint32_t seen = 0;;) {
      if (!spin_until([&] { return news_.load() != seen; })) news_.wait(seen);
      seen = news_.load();
      if (dismissed_.load()) break;
      help(thread);
    }
    is_at_work = was_at_work;
  }

 private:
  static constexpr int kEndShift = 32;

  /// The pieces that nobody has taken: the first in the low half, and their end in the high half.
  struct alignas(64) Share {
    std::atomic<std::uint64_t> range{0};

    /// The owner takes from the front and the others from the back, so each keeps to neighbouring data. -1 if empty.
    int take(bool is_owner) {
      for (std::uint64_t seen = range.load(std::memory_order_relaxed);;) {
        const auto first = static_cast<std::uint32_t>(seen), end = static_cast<std::uint32_t>(seen >> kEndShift);
        if (first == end) return -1;
        if (range.compare_exchange_weak(seen, is_owner ? seen + 1 : seen - (std::uint64_t{1} << kEndShift)))
          return static_cast<int>(is_owner ? first : end - 1);
      }
    }
  };

  void announce() {
    ++news_;
    news_.notify_all();
  }

  /// A piece that was taken keeps its job from ending, so `work_` is that job's.
  void help(std::size_t thread) {
    std::uint64_t done = 0;
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (int piece = 0; (piece = share.take(i == 0)) >= 0; ++done) {
        try {
          (*work_)(piece);
        } catch (...) {
          if (!failed_.exchange(true)) failure_ = std::current_exception();
        }
      }
    }
    if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  std::vector<Share> shares_;
  std::vector<std::thread> followers_;
  std::exception_ptr failure_;
  std::atomic<bool> failed_{false};
  const FunctionRef<void(int)>* work_ = nullptr;
  std::atomic<std::uint32_t> news_{0};
  std::atomic<bool> dismissed_{false};
  alignas(64) std::atomic<std::uint64_t> unfinished_{0};
};

/// Those that this thread leads, by their size.
thread_local std::map<int, std::unique_ptr<Team>> teams;

/// The one that an engine has lent to this thread, for the length of a job.
thread_local Team* lent_team = nullptr;

/// A forked child has none of the followers, so it must neither count on them nor wait for their end.
void abandon_teams() {
  for (auto& [size, team] : teams) std::ignore = team.release();
}

}  // namespace

void share_work(int threads, int shares, int pieces_per_share, FunctionRef<void(int)> work) {
  if (lent_team && !is_at_work) return lent_team->lead(shares, pieces_per_share, work);
  // Inside a caller's OpenMP region, the cores are taken too.
  if (is_at_work || omp_in_parallel() != 0) {
    for (int piece = 0; piece < shares * pieces_per_share; ++piece) work(piece);
    return;
  }
  [[maybe_unused]] static const int watches_forks = pthread_atfork(nullptr, nullptr, abandon_teams);
  std::unique_ptr<Team>& team = teams[threads];
  if (!team) team = std::make_unique<Team>(threads, /*starts_them=*/true);
  team->lead(shares, pieces_per_share, work);
}

int with_lent_team(int most, const compute::ThreadPool& pool, FunctionRef<void()> job) {
  Team team(most, /*starts_them=*/false);
  std::atomic<int> arrivals = 0;
  int took_part = 1;
  std::exception_ptr failure;
  // Whoever comes first leads, so no task waits for one that has not started.
  pool(most, [&](int /*task*/) {
    if (const int thread = arrivals++; thread > 0) return team.follow(thread);
    lent_team = &team;
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    lent_team = nullptr;
    took_part = arrivals.load();
    team.dismiss();
  });
  if (failure) std::rethrow_exception(failure);
  return took_part;
}

}  // namespace qfuse::kernels
