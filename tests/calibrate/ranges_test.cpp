#include "calibrate/ranges.h"

#include <numeric>

#include "core/convert.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::calibrate {

using testing::Random;

namespace {

Statistics statistics_of(std::initializer_list<std::vector<float>> samples) {
  Statistics statistics;
  for (const std::vector<float>& sample : samples) statistics.add(kernels::Context(kernels::find_isa("auto")), sample);
  return statistics;
}

double squared_error(const std::vector<float>& values, Range range, Scheme scheme) {
  const QuantParams params = params_for_range(range, scheme);
  const std::vector<float> restored = to_vector<float>(dequantized(quantized(vector_tensor(values), params), params));
  return std::transform_reduce(values.begin(), values.end(), restored.begin(), 0.0, std::plus(),
                               [](double a, double b) { return (a - b) * (a - b); });
}

}  // namespace

TEST_CASE("statistics do not depend on the order of samples, or on how they are merged") {
  Random random(1);
  const std::vector<float> tiny = random.normal(100, 1e-9F), small = random.normal(3000, 0.1F),
                           large = random.normal(50, 300);
  const Statistics expected = statistics_of({tiny, small, large});
  CHECK(statistics_of({large, tiny, small}) == expected);
  Statistics upward = statistics_of({tiny}), downward = statistics_of({large, small});
  upward.merge(statistics_of({small, large}));
  downward.merge(statistics_of({tiny}));
  downward.merge({});
  CHECK(upward == expected);
  CHECK(downward == expected);
  const auto counts = expected.bins();
  CHECK(std::reduce(counts.begin(), counts.end()) == 3150);
}

TEST_CASE("each value is counted in the bin that holds it, however many came before") {
  Random random(6);
  const kernels::Context context(kernels::find_isa("auto"), GENERATE(1, 3));
  Statistics statistics;
  std::vector<float> seen;
  for (const int size : {3, 510, 7000, 1001, 70001}) {
    std::vector<float> values = random.normal(size, static_cast<float>(size));
    for (std::size_t i = 0; i < values.size(); i += 3) values[i] = 0;
    statistics.add(context, values);
    std::ranges::copy_if(values, std::back_inserter(seen), [](float value) { return value != 0; });
    std::vector<std::uint64_t> expected(Statistics::kBins);
    const double width = statistics.edge(Statistics::kZeroEdge + 1);
    for (const float value : seen) ++expected.at(Statistics::kZeroEdge + static_cast<int>(std::floor(value / width)));
    CHECK(statistics.bins() == expected);
  }
  CHECK((statistics.zeros() == 78515 - seen.size() && statistics.non_finite() == 0));
}

TEST_CASE("NaN, infinities and empty samples do not poison a range") {
  const Statistics statistics = statistics_of({{}, {NAN, INFINITY}, {-1, 0, -0.0F, 3, -INFINITY}, {}});
  CHECK(statistics.bounds() == Range{-1, 3});
  CHECK((statistics.non_finite() == 3 && statistics.zeros() == 2));
  CHECK(statistics_of({{3e38F, -3e38F}, {1e-44F}}).bounds() == Range{-3e38F, 3e38F});
}

TEST_CASE("every method copes with no values, only zeros, and one value") {
  const auto [values, expected] = GENERATE(
      table<std::vector<float>, Range>({{{}, {0, 0}}, {{0, 0}, {0, 0}}, {{0, 5, 5}, {0, 5}}, {{-4}, {-4, 0}}}));
  const Statistics statistics = statistics_of({values});
  for (const Range found :
       {percentile_range(statistics, 99.9), least_error_range(statistics, {}), entropy_range(statistics, {})}) {
    CHECK(std::abs(found.min - expected.min) + std::abs(found.max - expected.max) < 0.01F);
  }
}

TEST_CASE("a percentile cuts that share from each end") {
  std::vector<float> values(10000);
  std::iota(values.begin(), values.end(), -2000.0F);
  const Range range = percentile_range(statistics_of({values}), 99);
  CHECK(std::abs(range.min + 1900) <= 2);
  CHECK(std::abs(range.max - 7900) <= 2);
}

TEST_CASE("the least-error range is as good as a brute-force search on the values themselves") {
  const Scheme scheme{ElementType::int8, GENERATE(false, true)};
  std::vector<float> values = Random(2).normal(100000);
  for (float& value : values) value = value > 0 ? value * value : value;
  const Statistics statistics = statistics_of({values});
  const Range bounds = statistics.bounds();
  double best = INFINITY;
  for (int low = 6; low <= 10; ++low) {
    for (int high = 10; high <= 20; ++high) {
      best = std::min(
          best,
          squared_error(values, {bounds.min * static_cast<float>(low) / 10, bounds.max * static_cast<float>(high) / 20},
                        scheme));
    }
  }
  CHECK(best < squared_error(values, bounds, scheme));
  CHECK(squared_error(values, least_error_range(statistics, scheme), scheme) < 1.02 * best);
}

TEST_CASE("the automatic range spends no levels where errors do not matter, and keeps what is rare and does") {
  Random random(4);
  const Statistics statistics = statistics_of({random.normal(500000, 4), {60, -60}});
  const auto counts = statistics.bins();
  Stakes stakes{{counts.begin(), counts.end()}, {-INFINITY, INFINITY}};
  CHECK(least_damage_range(statistics, {}, stakes).max < 59);
  stakes.keep_top = true;
  stakes.relevant.min = -3;
  const Range kept = least_damage_range(statistics, {}, stakes);
  CHECK((kept.min >= -3 && kept.min < -2.5F && kept.max == 60));
  stakes.keep_top = false;
  for (int bin = 0; bin < Statistics::kBins; ++bin) stakes.bins[bin] *= statistics.edge(bin) < 5 ? 1 : 0;
  CHECK(std::abs(least_damage_range(statistics, {}, stakes).max - 5) < 0.2F);
}

TEST_CASE("the pixels of an 8-bit picture keep their levels, at no damage") {
  std::vector<float> pixels = Random(5).normal(100000, 20);
  for (float& pixel : pixels) pixel = std::round(std::abs(pixel));
  const Statistics statistics = statistics_of({pixels, {255}});
  const auto counts = statistics.bins();
  const Stakes stakes{{counts.begin(), counts.end()}, {-INFINITY, INFINITY}};
  CHECK(least_damage_range(statistics, {}, stakes) == Range{0, 255});
  CHECK(damage_of(statistics, params_for_range({0, 255}, {}), stakes) == 0);
  CHECK(damage_of(statistics, params_for_range({0, 300}, {}), stakes) > 1000);
}

TEST_CASE("the entropy search drops a far outlier, and keeps a flat distribution whole") {
  Random random(3);
  const Range peaked = entropy_range(statistics_of({random.normal(200000), {60}}), {});
  CHECK((peaked.max > 3 && peaked.max < 15 && peaked.min < -3));
  std::vector<float> flat(200000);
  std::ranges::generate(flat, [&] { return random.real(0, 7); });
  CHECK(entropy_range(statistics_of({flat}), {}).max > 6.9F);
}

}  // namespace qfuse::calibrate
