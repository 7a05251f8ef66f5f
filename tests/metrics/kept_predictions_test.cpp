#include "metrics/kept_predictions.h"

#include <algorithm>

#include "metrics/errors.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::metrics {

TEST_CASE("a few kept predictions give the divergence of all, however flat those are") {
  testing::Random random(2);
  for (const float spread : {0.5F, 2.0F, 4.0F}) {
    const Tensor reference = random.tensor({1, 64, 20000}, spread);
    Tensor logits = random.tensor(reference.shape(), 0.3F);
    std::ranges::transform(logits.values<float>(), reference.values<float>(), logits.values<float>().begin(),
                           std::plus());
    const KeptPredictions kept(reference, 512);
    const double ratio = kl_divergence(kept.of(reference), kept.of(logits)) / kl_divergence(reference, logits);
    CHECK(std::abs(ratio - 1) < 0.04);
    CHECK(kl_divergence(kept.of(reference), kept.of(reference)) == 0);
  }
}

}  // namespace qfuse::metrics
