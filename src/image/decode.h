#pragma once

#include <string_view>

#include "image/picture.h"

namespace qfuse::image {

/// A JPEG or PNG file, told apart by its content, and turned upright as its EXIF data says. Alpha is dropped, and
/// 16-bit values keep their upper byte.
Picture decode(std::string_view file);

}  // namespace qfuse::image
