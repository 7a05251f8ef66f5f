// From a picture to a model's input.
#pragma once

#include "image/picture.h"
#include "qfuse/images.h"
#include "qfuse/tensor.h"

namespace qfuse::image {

/// ImageOptions with nothing left open.
struct Recipe {
  std::optional<ImageSize> size;  // without one, each picture keeps its own
  Resize resize;
  double crop;
  Filter filter;
  Channels channels;
  ImageLayout layout;
  float divisor;  // 255, or 1 for pixels that keep their range
  std::vector<float> mean;
  std::vector<float> deviation;
};

/// Fills the gaps from the preset. Throws InputError for options that are missing, or contradict each other.
Recipe make_recipe(const ImageOptions& options);

/// float32, with a batch axis of 1.
Tensor preprocess(Picture picture, const Recipe& recipe);

}  // namespace qfuse::image
