#include "core/planes.h"

#include <cstring>

#include "support/catch.h"
#include "support/random.h"

namespace qfuse {

TEST_CASE("a plane is copied element by element, whatever its steps, and nothing beyond it is touched") {
  testing::Random random(3);
  int wrong = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    Plane plane{random.pick({1, 2, 4, 8, 16}), random.integer(1, 70), random.pick({1, 2, 3, 4, 5, 9, 16, 17, 40, 130})};
    plane.row_step = random.pick({0, 1, 1, 1, random.integer(2, 300)});
    plane.column_step = random.pick({0, 1, 2, random.integer(3, 90)});
    const std::int64_t size = plane.element_size;
    const std::vector<std::byte> source =
        random.bytes(((plane.rows - 1) * plane.row_step + (plane.columns - 1) * plane.column_step + 1) * size);
    std::vector<std::byte> expected = random.bytes(plane.rows * plane.columns * size + 64), found = expected;
    for (std::int64_t at = 0; at < plane.rows * plane.columns; ++at) {
      const std::int64_t from = at / plane.columns * plane.row_step + at % plane.columns * plane.column_step;
      std::memcpy(&expected[at * size], &source[from * size], size);
    }
    copy_plane(source.data(), plane, found.data());
    wrong += found == expected ? 0 : 1;
  }
  CHECK(wrong == 0);
}

}  // namespace qfuse
