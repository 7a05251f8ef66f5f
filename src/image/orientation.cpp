#include "image/orientation.h"

#include <algorithm>

namespace qfuse::image {
namespace {

/// 0 beyond the end.
std::size_t number_at(std::string_view exif, std::size_t offset, std::size_t bytes) {
  if (offset + bytes > exif.size()) return 0;
  const bool big_endian = exif.starts_with("MM");
  std::size_t number = 0;
  for (std::size_t i = 0; i < bytes; ++i)
    number = number << 8 | static_cast<std::uint8_t>(exif[offset + (big_endian ? i : bytes - 1 - i)]);
  return number;
}

std::size_t orientation_in(std::string_view exif) {
  constexpr std::size_t kOrientationTag = 0x112, kEntrySize = 12, kLongType = 4;
  const std::size_t directory = number_at(exif, 4, 4), entries = number_at(exif, directory, 2);
  for (std::size_t i = 0; i < entries; ++i) {
    const std::size_t entry = directory + 2 + i * kEntrySize;
    if (number_at(exif, entry, 2) == kOrientationTag)
      return number_at(exif, entry + 8, number_at(exif, entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 1;
}

}  // namespace

Picture upright(Picture picture, std::string_view exif) {
  const std::size_t code = orientation_in(exif);
  if (code < 2 || code > 8) return picture;
  const bool swaps_axes = code >= 5;
  const bool flips_columns = code == 2 || code == 3 || code == 7 || code == 8;
  const bool flips_rows = code == 3 || code == 4 || code == 6 || code == 7;
  Picture result(swaps_axes ? picture.width : picture.height, swaps_axes ? picture.height : picture.width,
                 picture.channels);
  for (std::int64_t row = 0; row < picture.height; ++row) {
    for (std::int64_t column = 0; column < picture.width; ++column) {
      const std::int64_t y = flips_rows ? picture.height - 1 - row : row;
      const std::int64_t x = flips_columns ? picture.width - 1 - column : column;
      std::copy_n(picture.at(row, column), picture.channels, swaps_axes ? result.at(x, y) : result.at(y, x));
    }
  }
  return result;
}

}  // namespace qfuse::image
