#include <set>

#include "core/convert.h"
#include "pipeline/samples/scenes.h"
#include "pipeline/samples/store.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::pipeline {
namespace {

std::vector<int> numbers_in(const std::vector<calibrate::Spooled>& samples) {
  std::vector<int> result(samples.size());
  std::ranges::transform(samples, result.begin(), [](const auto& sample) { return to_scalar<int>(sample[0].get()); });
  return result;
}

}  // namespace

TEST_CASE("the store keeps a spread of a long stream that follows no period, and holds some of it out") {
  calibrate::Spool spool(0);
  SampleStore store(spool, 16);
  for (int index = 0; index < 128; ++index)
    store.offer({.inputs = {scalar_tensor(index)}, .scene = static_cast<std::size_t>(index)});
  store.assign_roles(true);
  std::vector<int> kept = numbers_in(store.for_fitting());
  CHECK(store.held_out().size() == 4);
  std::ranges::copy(numbers_in(store.held_out()), std::back_inserter(kept));
  std::set<int> stretches, phases;
  for (const int index : kept) {
    stretches.insert(index / 8);
    phases.insert(index % 4);
  }
  CHECK((kept.size() == 16 && stretches.size() == 16 && phases.size() > 2));
}

TEST_CASE("one sample stands for its scene, unless there are too few scenes") {
  const auto [scenes, fitted, held_out] = GENERATE(table<int, std::size_t, std::size_t>({{8, 6, 2}, {2, 40, 0}}));
  calibrate::Spool spool(0);
  SampleStore store(spool, 64);
  for (int index = 0; index < 40; ++index)
    store.offer({.inputs = {scalar_tensor(index)}, .scene = static_cast<std::size_t>(index % scenes)});
  store.assign_roles(true);
  CHECK((store.for_fitting().size() == fitted && store.held_out().size() == held_out));
}

TEST_CASE("a sample with a little noise is of the same scene, and one with other tokens is not") {
  testing::Random random(GENERATE(1, 2, 3));
  const auto picture = [&](std::vector<float> pixels, float noise) {
    for (float& pixel : pixels) pixel += static_cast<float>(random.real(-noise, noise));
    return pixels;
  };
  const std::vector<float> first = picture(std::vector<float>(300, 5), 1);
  Scenes scenes;
  CHECK(scenes.of({vector_tensor(first)}).is_new);
  CHECK(scenes.of({vector_tensor(picture(std::vector<float>(300, 5), 1))}).index == 1);
  const calibrate::Scene again = scenes.of({vector_tensor(picture(first, 0.03F))});
  CHECK((again.index == 0 && !again.is_new));
  CHECK(scenes.of({vector_tensor(Shape{9000, 20, 7})}).is_new);
  CHECK(scenes.of({vector_tensor(Shape{9001, 20, 7})}).is_new);
}

}  // namespace qfuse::pipeline
