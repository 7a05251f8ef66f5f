#include "kernels/team.h"

#include <atomic>
#include <stdexcept>
#include <thread>
#include <vector>

#include "kernels/context.h"
#include "support/catch.h"

namespace qfuse::kernels {

TEST_CASE("a team does each item of each job once, before the job returns") {
  const Context context(find_isa("scalar"), GENERATE(2, 5));
  int wrong = 0;
  for (std::int64_t count = 0; count < 500; ++count) {
    std::vector<int> visits(count);
    context.parallel_for(count, 5000, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) ++visits[i];
    });
    wrong += visits == std::vector(count, 1) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a job may start another, and an exception comes out once all its pieces are done") {
  const Context context(find_isa("scalar"), 2);
  std::vector<int> visits(16);
  const auto job = [&](std::int64_t begin, std::int64_t end) {
    context.parallel_for(4 * (end - begin), 100000, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) ++visits[4 * begin + i];
    });
    throw std::runtime_error("stop");
  };
  CHECK_THROWS_AS(context.parallel_for(4, 100000, job), std::runtime_error);
  CHECK((visits == std::vector(16, 1)));
}

TEST_CASE("a lent team takes whichever threads an engine's pool has") {
  const int threads = GENERATE(1, 3);
  const compute::ThreadPool pool = [&](int tasks, const std::function<void(int)>& task) {
    std::atomic<int> next = 0;
    const auto work = [&] {
      for (int index = next++; index < tasks; index = next++) task(index);
    };
    std::vector<std::jthread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(work);
    work();
  };
  const Context context(find_isa("scalar"), 4);
  std::vector<int> visits(64);
  const int took_part = with_lent_team(4, pool, [&] {
    for (int job = 0; job < 50; ++job) {
      context.parallel_for(std::ssize(visits), 5000, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) ++visits[i];
      });
    }
  });
  CHECK((visits == std::vector(64, 50)));
  CHECK(took_part <= threads);
  CHECK_THROWS_AS(with_lent_team(4, pool, [] { throw std::runtime_error("stop"); }), std::runtime_error);
}

}  // namespace qfuse::kernels
