#include "kernels/team.h"

#include <stdexcept>
#include <vector>

#include "kernels/context.h"
#include "support/catch.h"

namespace qfuse::kernels {

TEST_CASE("a team does each item of each job once, before the job returns") {
  const int threads = GENERATE(2, 5), team = GENERATE(1, 3);
  const Context context(find_isa("scalar"), threads);
  int wrong = 0;
  with_team(team, [&] {
    for (std::int64_t count = 0; count < (team == 1 ? 20 : 500); ++count) {
      std::vector<int> visits(count);
      context.parallel_for(count, 5000, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) ++visits[i];
      });
      wrong += visits == std::vector(count, 1) ? 0 : 1;
    }
  });
  CHECK(wrong == 0);
}

TEST_CASE("a job may start another, and an exception leaves its team") {
  const Context context(find_isa("scalar"), 2);
  std::vector<int> visits(16);
  const auto body = [&] {
    context.parallel_for(4, 100000, [&](std::int64_t begin, std::int64_t end) {
      context.parallel_for(4 * (end - begin), 100000, [&](std::int64_t first, std::int64_t last) {
        for (std::int64_t i = first; i < last; ++i) ++visits[4 * begin + i];
      });
    });
    throw std::runtime_error("stop");
  };
  CHECK_THROWS_AS(with_team(2, body), std::runtime_error);
  CHECK((visits == std::vector(16, 1)));
}

}  // namespace qfuse::kernels
