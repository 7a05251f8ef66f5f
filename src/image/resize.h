#pragma once

#include "image/picture.h"
#include "qfuse/images.h"

namespace qfuse::image {

/// One axis of a resize: the length that it gets, and the stretch of that which is wanted.
struct Extent {
  std::int64_t length;
  std::int64_t first;
  std::int64_t count;
};

/// The filter widens as the picture shrinks, which antialiases. The arithmetic is that of Pillow, on whose pixels most
/// models were trained: 22-bit weights, across before down, and 8-bit pixels in between.
Picture resized(const Picture& picture, Extent rows, Extent columns, Filter filter);

}  // namespace qfuse::image
