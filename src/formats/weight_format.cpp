#include "formats/weight_format.h"

#include <bit>

#include "core/error.h"
#include "core/narrow_types.h"

namespace qfuse::formats {
namespace {

constexpr NumberFormat kNumberFormats[] = {
    {.type = ElementType::int8,
     .codes = {-127, 127},
     .symmetric = true,
     .saturates = true,
     .block_zero_points = false,
     .relative_noise = 2.5e-5,
     .least_scale_share = 0.5F,
     .first_opset = 10},
    {.type = ElementType::uint8,
     .codes = {0, 255},
     .symmetric = false,
     .saturates = false,
     .block_zero_points = true,
     .relative_noise = 2.5e-5,
     .least_scale_share = 1,
     .first_opset = 10},
    {.type = ElementType::int4,
     .codes = {-8, 7},
     .symmetric = true,
     .saturates = false,
     .block_zero_points = true,
     .relative_noise = 5e-3,
     .least_scale_share = 0.2F,
     .first_opset = kFirstBlockedOpset},
    {.type = ElementType::float8e4m3fn,
     .codes = {-448, 448},
     .symmetric = true,
     .saturates = false,
     .block_zero_points = false,
     .relative_noise = 6.9e-4,
     .least_scale_share = 1,
     .first_opset = kFirstBlockedOpset,
     .nearest = [](float steps, float low,
                   float high) { return nearest_float8(std::min(high, std::max(low, steps))); }},
    {.type = ElementType::int16,
     .codes = {-32639, 32639},  // so that each is a sum of two signed bytes, as an NPU splits it
     .symmetric = true,
     .saturates = false,
     .block_zero_points = false,
     .relative_noise = 4e-10,
     .least_scale_share = 1,
     .first_opset = kFirstBlockedOpset},
};

}  // namespace

std::span<const NumberFormat> number_formats() { return kNumberFormats; }

const NumberFormat& number_format(ElementType type) {
  const auto* row = std::ranges::find(kNumberFormats, type, &NumberFormat::type);
  if (row == std::end(kNumberFormats)) fail_unsupported("weights: expected {}, found {}", format_names(), type);
  return *row;
}

std::string format_names(bool only_narrow) {
  std::vector<ElementType> types;
  for (const NumberFormat& row : kNumberFormats) {
    if (row.is_narrow() || !only_narrow) types.push_back(row.type);
  }
  const std::string others = listed(std::span(types).first(types.size() - 1));
  return text("{}{}{}", others, others.empty() ? "" : " or ", types.back());
}

bool is_packable_block_size(std::int64_t size) {
  return size >= 16 && size <= kLargestBlock && std::has_single_bit(static_cast<std::uint64_t>(size));
}

}  // namespace qfuse::formats
