#include "image/picture.h"

#include "core/error.h"
#include "core/limits.h"

namespace qfuse::image {

Picture::Picture(std::int64_t rows, std::int64_t columns, std::int64_t depth)
    : height(rows), width(columns), channels(depth) {
  const std::int64_t most = input_limits.picture_pixels;
  if (width < 1 || height < 1 || height > most / width)
    fail_input("expected a picture of 1 to {} pixels, found one of {}x{}", most, height, width);
  pixels.resize(height * width * channels);
}

Picture to_grey(Picture picture) {
  if (picture.channels == 1) return picture;
  constexpr int kRed = 19595, kGreen = 38470, kBlue = 7471, kBits = 16;
  Picture grey(picture.height, picture.width, 1);
  const std::uint8_t* rgb = picture.at(0);
  for (std::uint8_t& pixel : grey.pixels) {
    pixel = (kRed * rgb[0] + kGreen * rgb[1] + kBlue * rgb[2] + (1 << (kBits - 1))) >> kBits;
    rgb += 3;
  }
  return grey;
}

}  // namespace qfuse::image
