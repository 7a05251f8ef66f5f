#include "calibrate/block_scales.h"

#include "calibrate/row_scales.h"
#include "core/identical.h"
#include "core/pair_rule.h"
#include "core/strided.h"
#include "support/catch.h"
#include "support/random.h"

namespace qfuse::calibrate {

using testing::Random;

namespace {

double error_of(std::span<const float> values, formats::BlockParams params, const formats::BlockFormat& format,
                std::span<const float> importances = {}) {
  double sum = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double miss = double{params.value_of(params.code_of(values[i], format))} - values[i];
    sum += (importances.empty() ? 1 : importances[i]) * miss * miss;
  }
  return sum;
}

formats::BlockParams spanning_grid(std::span<const float> values, const formats::BlockFormat& format) {
  const float low = std::min(std::ranges::min(values), 0.0F), high = std::max(std::ranges::max(values), 0.0F);
  const auto middle = static_cast<float>(format.middle_code());
  if (!format.zero_points) return {std::max(high / (middle - 1), -low / middle), format.middle_code()};
  const float scale = (high - low) / static_cast<float>(format.last_code());
  return {scale, static_cast<std::int32_t>(std::lround(-low / scale))};
}

}  // namespace

TEST_CASE("a block's search beats the grid that spans its values") {
  const formats::BlockFormat format{GENERATE(4, 8), 32, GENERATE(true, false)};
  Random random(1);
  double searched = 0, plain = 0;
  for (int block = 0; block < 200; ++block) {
    const std::vector<float> values = random.normal(random.integer(20, 32));
    const double found = error_of(values, search_block(values, format), format);
    const double baseline = error_of(values, spanning_grid(values, format), format);
    CHECK(found <= baseline * 1.001);
    searched += found;
    plain += baseline;
  }
  CHECK(searched < (format.bits == 4 ? 0.92 : 0.97) * plain);
}

TEST_CASE("importances steer a block's search") {
  const formats::BlockFormat format;
  Random random(2);
  double steered = 0, blind = 0;
  for (int block = 0; block < 200; ++block) {
    const std::vector<float> values = random.normal(32);
    std::vector<float> importances(32, 1);
    importances[random.integer(0, 31)] = 1000;
    steered += error_of(values, search_block(values, format, importances), format, importances);
    blind += error_of(values, search_block(values, format), format, importances);
  }
  CHECK(steered < 0.3 * blind);
}

TEST_CASE("blocks of zeros, of one sign or of extreme size get a usable scale") {
  const formats::BlockFormat format;
  for (const float size : {0.0F, 1e-12F, -3.0F, 1e30F}) {
    const std::vector<float> values{size, size / 3, size * 2 / 3};
    const formats::BlockParams params = search_block(values, format);
    CHECK(std::isnormal(params.scale));
    CHECK(params.scale > 0);
    CHECK(error_of(values, params, format) <= 1e-4 * size * size);
  }
  CHECK(std::abs(search_block(std::vector{1.0F, -2.0F}, format, std::vector{0.0F, 0.0F}).scale - 0.2F) < 1e-6F);
  CHECK_FAILS(search_block(std::vector{1.0F, NAN}, format), InputError, "NaN");
}

TEST_CASE("a matrix is encoded block by block, in either layout and on any number of threads") {
  const formats::BlockFormat format{GENERATE(4, 8), 16, GENERATE(true, false)};
  const Tensor rows = Random(3).tensor({150, 41});
  const kernels::Isa& isa = kernels::find_isa("auto");
  const formats::BlockedWeight weight = encode_blocks(kernels::Context(isa), rows, 0, format);
  const Tensor found = weight.dequantized();
  CHECK(
      are_identical(found, encode_blocks(kernels::Context(isa, 2), transposed(rows, {1, 0}), 1, format).dequantized()));
  Tensor expected = rows.clone();
  for (int channel = 0; channel < 150; ++channel) {
    for (int first = 0; first < 41; first += 16) {
      const std::span<float> block = expected.values<float>().subspan(channel * 41 + first, std::min(16, 41 - first));
      const formats::BlockParams params = search_block(block, format);
      for (float& value : block) value = params.value_of(params.code_of(value, format));
    }
  }
  CHECK(are_identical(found, expected));
}

TEST_CASE("paired rows obey the pair rule") {
  Random random(4);
  Tensor rows(ElementType::float32, {500, 7});
  for (float& value : rows.values<float>()) value = static_cast<float>(random.integer(50, 70));
  const Tensor integers = encode_rows(rows, RowUse::paired).integers;
  int largest = 0;
  for (int row = 0; row < 500; ++row) {
    const std::span<const std::int8_t> codes = integers.values<std::int8_t>().subspan(std::size_t{7} * row, 7);
    for (const int i : {0, 2, 4}) largest = std::max(largest, codes[i] + codes[i + 1]);
  }
  CHECK(largest == kLargestPairSum);
}

}  // namespace qfuse::calibrate
