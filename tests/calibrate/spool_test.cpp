#include "calibrate/spool.h"

#include "core/convert.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::calibrate {

TEST_CASE("a spool gives back what was put in, from memory or from reused stretches of its file") {
  testing::Random random(1);
  Spool spool(GENERATE(0, 500, 1 << 20));
  std::vector<std::pair<Tensor, Spool::Handle>> kept(8);
  for (int round = 0; round < 200; ++round) {
    const Tensor tensor = random.tensor({random.integer(0, 9), 7});
    kept[round < 8 ? round : random.integer(0, 7)] = {tensor, spool.put(tensor.clone())};
  }
  for (const auto& [tensor, handle] : kept) {
    CHECK(handle.get().shape() == tensor.shape());
    CHECK(to_vector<float>(handle.get()) == to_vector<float>(tensor));
  }
}

}  // namespace qfuse::calibrate
