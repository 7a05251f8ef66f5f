#pragma once

#include <cstdint>
#include <vector>

namespace qfuse::image {

/// Rows of 8-bit pixels, grey or RGB.
struct Picture {
  /// Black. Throws InputError for more pixels than any camera takes, which is what a damaged header claims.
  Picture(std::int64_t rows, std::int64_t columns, std::int64_t depth);

  std::uint8_t* at(std::int64_t y, std::int64_t x = 0) { return pixels.data() + (y * width + x) * channels; }
  const std::uint8_t* at(std::int64_t y, std::int64_t x = 0) const {
    return pixels.data() + (y * width + x) * channels;
  }

  std::int64_t height;
  std::int64_t width;
  std::int64_t channels;
  std::vector<std::uint8_t> pixels;
  bool had_16_bits = false;  // in its file
};

/// By the weights of ITU-R BT.601.
Picture to_grey(Picture picture);

}  // namespace qfuse::image
