#include "runtime/executor_pool.h"

#include "support/catch.h"
#include "support/graphs.h"
#include "support/random.h"

namespace qfuse::runtime {

TEST_CASE("executors share their packed weights, and drop a constant once all its readers have packed it") {
  const ir::Model model = testing::parse_graph(R"(g (float[2,8] x, float[8,8] a, float[8,8] b) => (float[8,8] y) {
    h = MatMul(x, a)  g = MatMul(h, b)  t = Transpose(g)  p = MatMul(t, g)  y = Max(p, b) })",
                                               {"a", "b"});
  const Tensor input[] = {testing::Random(1).tensor({2, 8})};
  ExecutorPool pool(model, "auto", 1);
  const auto elements_of = [&](std::size_t step) { return pool.first().steps()[step].inputs[1]->bytes(); };
  CHECK(elements_of(0) != nullptr);
  const Tensor expected = ExecutorPool::Loan(pool)->run(input)[0];
  CHECK(elements_of(0) == nullptr);
  CHECK(elements_of(1) != nullptr);

  ExecutorPool::Loan first(pool), second(pool);
  CHECK(&*first != &*second);
  for (Executor* executor : {&*first, &*second})
    CHECK(std::ranges::equal(executor->run(input)[0].values<float>(), expected.values<float>()));
}

}  // namespace qfuse::runtime
