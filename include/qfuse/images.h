#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace qfuse {

/// How a picture gets the model's size.
enum class Resize {
  crop,       // keep its proportions, and cut out the centre
  stretch,    // give up its proportions
  letterbox,  // keep its proportions, and pad with grey
};

enum class Filter { bilinear, bicubic, lanczos };
enum class Channels { rgb, bgr, grey };
enum class ImageLayout { nchw, nhwc };

struct ImageSize {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

/// How pictures become tensors. It needs a preset, or a mean and a deviation: a normalization is never guessed.
/// What is left empty comes from the model, and then from the preset.
struct ImageOptions {
  /// "imagenet", "clip", "inception", "caffe", "yolo", "unit" (0..1) or "raw" (0..255).
  std::string preset;
  /// One number, or one for each channel in the model's order. Pixels run to 1 or, with "raw" and "caffe", to 255.
  std::vector<float> mean;
  std::vector<float> deviation;
  std::optional<Resize> resize;
  /// The share of each side that Resize::crop keeps.
  std::optional<double> crop;
  std::optional<Filter> filter;
  std::optional<Channels> channels;
  std::optional<ImageSize> size;
  std::optional<ImageLayout> layout;

  bool operator==(const ImageOptions&) const = default;
};

}  // namespace qfuse
