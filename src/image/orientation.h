#pragma once

#include <string_view>

#include "image/picture.h"

namespace qfuse::image {

/// `exif` begins with its TIFF header. Without a readable orientation in it the picture stays as it is, as in viewers.
Picture upright(Picture picture, std::string_view exif);

}  // namespace qfuse::image
