#include "metrics/errors.h"

#include <cmath>

#include "core/convert.h"
#include "support/catch.h"

namespace qfuse::metrics {

TEST_CASE("metrics are pooled over samples") {
  ErrorAccumulator error;
  error.add(vector_tensor<float>({6, 0}), vector_tensor<float>({6, 1}));
  error.add(vector_tensor<float>({0, 8}), vector_tensor<float>({0, 8}));
  CHECK(std::abs(error.sqnr_db() - 20) < 1e-12);
  CHECK(std::abs(error.cosine() - 10 / std::sqrt(101.0)) < 1e-12);
  CHECK(error.top1_agreement() == 100);
  error.add(Tensor::of<float>({2, 2, 1}, {1, 2, 1, 2}), Tensor::of<float>({2, 2, 1}, {2, 1, 1, 2}));
  CHECK(error.top1_agreement() == 75);
}

TEST_CASE("a NaN that only one model gives cannot pass for a good result") {
  ErrorAccumulator error;
  error.add(vector_tensor<float>({1, NAN, -INFINITY}), vector_tensor<float>({1, NAN, -INFINITY}));
  CHECK(error.sqnr_db() == INFINITY);
  error.add(vector_tensor<float>({1}), vector_tensor<float>({NAN}));
  CHECK(error.sqnr_db() == -INFINITY);
}

TEST_CASE("a single number has no top class, and shapes must agree") {
  ErrorAccumulator error;
  error.add(scalar_tensor(1.0F), scalar_tensor(2.0F));
  CHECK(!error.top1_agreement());
  CHECK_FAILS(error.add(scalar_tensor(1.0F), vector_tensor<float>({1, 2})), InputError, "found float32 [2]");
}

TEST_CASE("a sample whose length depends on the data is counted, and not compared") {
  ErrorAccumulator error;
  error.add(vector_tensor<float>({1}), vector_tensor<float>({1, 2}));
  CHECK((error.skipped() == 1 && std::isnan(error.sqnr_db())));
  error.add(vector_tensor<float>({10}), vector_tensor<float>({11}));
  CHECK(error.sqnr_db() == 20);
}

}  // namespace qfuse::metrics
