#include "kernels/attention.h"

#include <cmath>

#include "support/catch.h"
#include "support/random.h"

namespace qfuse::kernels {
namespace {

/// Two groups of heads.
struct AttentionCase {
  Attention shape;
  std::int64_t keys, past;
  bool has_turned_keys;
  std::vector<float> queries, key_rows, value_rows, mask;

  explicit AttentionCase(testing::Random& random)
      : shape{random.pick({1, 3, 7, 70}),
              random.pick({1, 20, 64}),
              random.pick({3, 64, 90}),
              0.2F,
              random.coin(),
              random.pick({1, 3}),
              1.5F * static_cast<float>(random.pick({0, 0, 1}))},
        keys(shape.queries + random.pick({0, 17, 130})),
        past(random.coin() ? keys - shape.queries : 0),
        has_turned_keys(past == 0 && random.coin()),
        queries(random.normal(heads() * shape.queries * shape.depth, 2)),
        key_rows(random.normal(2 * keys * shape.depth)),
        value_rows(random.normal(2 * keys * shape.width)) {
    shape.window = random.pick({0, 0, 50, kWholePast});
    if (shape.window != 0 || random.coin()) return;
    mask = random.coin() ? random.normal(shape.queries * keys) : std::vector<float>(shape.queries * keys);
    for (auto row = mask.begin(); row != mask.end(); row += keys) {
      const std::int64_t first = random.integer(0, static_cast<int>(keys)),
                         end = random.integer(0, static_cast<int>(keys));
      std::fill(row, row + first / 2, -INFINITY);
      std::fill(row + end, row + keys, -INFINITY);
    }
  }

  std::int64_t heads() const { return 2 * shape.group; }

  MatrixView keys_in(const float* rows, std::int64_t group) const {
    return {rows + group * keys * shape.depth, has_turned_keys ? 1 : shape.depth, has_turned_keys ? keys : 1};
  }

  double weight(std::int64_t head, std::int64_t query, std::int64_t key) const {
    const std::int64_t age = keys - shape.queries + query - key;
    if (shape.window != 0 && (age < 0 || age >= shape.window)) return 0;
    const MatrixView own = keys_in(key_rows.data(), head / shape.group);
    double score = 0;
    for (std::int64_t i = 0; i < shape.depth; ++i)
      score += queries[(head * shape.queries + query) * shape.depth + i] *
               own.values[key * own.row_stride + i * own.column_stride] * shape.scale;
    if (shape.softcap != 0) score = shape.softcap * std::tanh(score / shape.softcap);
    return std::exp(score + (mask.empty() ? 0 : mask[query * keys + key]));
  }

  std::vector<double> by_definition() const {
    std::vector<double> results;
    for (std::int64_t row = 0; row < heads() * shape.queries; ++row) {
      const std::int64_t head = row / shape.queries;
      std::vector<double> sums(shape.width);
      double total = 0;
      for (std::int64_t key = 0; key < keys; ++key) {
        const double share = weight(head, row % shape.queries, key);
        total += share;
        for (std::int64_t i = 0; i < shape.width; ++i)
          sums[i] += share * value_rows[(head / shape.group * keys + key) * shape.width + i];
      }
      for (const double sum : sums) results.push_back(total > 0 ? sum / total : shape.nan_as_zero ? 0 : NAN);
    }
    return results;
  }

  std::vector<float> run(const Isa& isa, int threads) const {
    std::vector<float> new_keys = key_rows, new_values = value_rows, output(heads() * shape.queries * shape.width);
    std::vector<AttentionHead> all;
    for (std::int64_t head = 0; head < heads(); ++head) {
      const std::int64_t group = head / shape.group, key = group * keys * shape.depth,
                         value = group * keys * shape.width;
      std::fill_n(&new_keys[key], past * shape.depth, NAN);
      std::fill_n(&new_values[value], past * shape.width, NAN);
      all.push_back({{&queries[head * shape.queries * shape.depth], shape.depth},
                     keys_in(new_keys.data(), group),
                     {&new_values[value], shape.width},
                     {mask.empty() ? nullptr : mask.data(), keys},
                     &output[head * shape.queries * shape.width],
                     shape.width,
                     keys,
                     keys - shape.queries,
                     past,
                     {&key_rows[key], &new_keys[key]},
                     {&value_rows[value], &new_values[value]}});
    }
    Context context(isa, threads);
    attend(context, shape, all);
    CHECK((new_keys == key_rows && new_values == value_rows));
    return output;
  }
};

}  // namespace

TEST_CASE("attention follows its definition and fills its caches, with the same bits on any number of threads") {
  testing::Random random(1);
  for (int round = 0; round < 60; ++round) {
    const AttentionCase c(random);
    const std::vector<double> expected = c.by_definition();
    for (const Isa& isa : supported_isas()) {
      CAPTURE(round, isa.name);
      const auto is_within = [](double bound) {
        return [=](float a, double b) { return std::abs(a - b) <= bound || (std::isnan(a) && std::isnan(b)); };
      };
      const std::vector<float> found = c.run(isa, 1);
      CHECK(std::ranges::equal(found, expected, is_within(2e-5)));
      CHECK(std::ranges::equal(found, c.run(isa, 3), is_within(0)));
    }
  }
}

TEST_CASE("attention on 16-bit integers keeps 55 dB, and leaves what is not finite to floats") {
  testing::Random random(2);
  int rounded = 0;
  for (int round = 0; round < 120; ++round) {
    AttentionCase c(random);
    if (c.shape.queries * c.shape.group < 128 || c.keys < 128) continue;
    if (random.coin() && c.mask.empty()) c.queries.back() = NAN;
    const std::vector<double> expected = c.by_definition();
    for (const Isa& isa : supported_isas()) {
      CAPTURE(round, isa.name);
      c.shape.allows_shorts = true;
      const std::vector<float> found = c.run(isa, 2);
      double signal = 0, noise = 0;
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (std::isnan(found[i]) && std::isnan(expected[i])) continue;
        signal += expected[i] * expected[i];
        noise += std::pow(found[i] - expected[i], 2);
      }
      CHECK(noise <= 3e-6 * signal);
      rounded += noise > 1e-10 * signal ? 1 : 0;
    }
  }
  CHECK((rounded > 0) == std::ranges::any_of(supported_isas(), [](const Isa& isa) { return isa.name == "avx2"; }));
}

}  // namespace qfuse::kernels
