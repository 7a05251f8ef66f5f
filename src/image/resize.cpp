#include "image/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace qfuse::image {
namespace {

constexpr int kWeightBits = 22;
constexpr std::int32_t kHalf = 1 << (kWeightBits - 1);

double radius_of(Filter filter) { return filter == Filter::bilinear ? 1 : filter == Filter::bicubic ? 2 : 3; }

double sinc(double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); }

double response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;  // Catmull-Rom
}

/// The source pixels behind one target pixel.
struct Taps {
  std::int64_t first;
  std::vector<std::int32_t> weights;
};

std::vector<Taps> taps_for(std::int64_t source_length, Extent target, Filter filter) {
  const double step = static_cast<double>(source_length) / static_cast<double>(target.length);
  const double widening = std::max(step, 1.0), reach = radius_of(filter) * widening;
  std::vector<Taps> all;
  for (std::int64_t i = target.first; i < target.first + target.count; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const std::int64_t first = std::max<std::int64_t>(std::llround(centre - reach), 0);
    const std::int64_t end = std::min<std::int64_t>(std::llround(centre + reach), source_length);
    const auto weight = [&](std::int64_t at) {
      return response(filter, (static_cast<double>(at) - centre + 0.5) / widening);
    };
    double total = 0;
    for (std::int64_t at = first; at < end; ++at) total += weight(at);
    Taps taps{first};
    for (std::int64_t at = first; at < end; ++at)
      taps.weights.push_back(static_cast<std::int32_t>(std::lround(weight(at) / total * (1 << kWeightBits))));
    all.push_back(std::move(taps));
  }
  return all;
}

std::uint8_t to_pixel(std::int32_t sum) { return std::clamp((sum + kHalf) >> kWeightBits, 0, 255); }

template <int Depth>
void resize_row(const std::uint8_t* source, const std::vector<Taps>& across, std::uint8_t* target) {
  for (const Taps& taps : across) {
    std::int32_t sums[Depth] = {};
    const std::uint8_t* pixel = source + taps.first * Depth;
    for (const std::int32_t weight : taps.weights) {
      for (std::int32_t& sum : sums) sum += weight * *pixel++;
    }
    target = std::transform(sums, sums + Depth, target, to_pixel);
  }
}

}  // namespace

Picture resized(const Picture& picture, Extent rows, Extent columns, Filter filter) {
  Picture result(rows.count, columns.count, picture.channels);
  const std::vector<Taps> across = taps_for(picture.width, columns, filter);
  const std::vector<Taps> down = taps_for(picture.height, rows, filter);
  const std::int64_t top = down.front().first, bottom = down.back().first + std::ssize(down.back().weights);

  Picture narrowed(bottom - top, columns.count, picture.channels);
  const auto narrow = picture.channels == 1 ? resize_row<1> : resize_row<3>;
  for (std::int64_t y = top; y < bottom; ++y) narrow(picture.at(y), across, narrowed.at(y - top));

  std::vector<std::int32_t> sums(columns.count * picture.channels);
  for (std::int64_t y = 0; y < rows.count; ++y) {
    std::ranges::fill(sums, 0);
    const std::uint8_t* pixel = narrowed.at(down[y].first - top);
    for (const std::int32_t weight : down[y].weights) {
      for (std::int32_t& sum : sums) sum += weight * *pixel++;
    }
    std::ranges::transform(sums, result.at(y), to_pixel);
  }
  return result;
}

}  // namespace qfuse::image
