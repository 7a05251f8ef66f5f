#include "image/preprocess.h"

#include <array>
#include <cmath>

#include "core/error.h"
#include "core/suggest.h"
#include "image/resize.h"

namespace qfuse::image {
namespace {

using Rgb = std::array<float, 3>;

struct Preset {
  std::string_view name;
  std::int64_t side = 0;  // for a model whose size is free
  Resize resize = Resize::stretch;
  double crop = 1;
  Filter filter = Filter::bilinear;
  Channels channels = Channels::rgb;
  float divisor = 255;
  Rgb mean = {0, 0, 0};
  Rgb deviation = {1, 1, 1};
};

constexpr Preset kPresets[] = {
    {.name = "imagenet",
     .side = 224,
     .resize = Resize::crop,
     .crop = 0.875,
     .mean = {0.485f, 0.456f, 0.406f},
     .deviation = {0.229f, 0.224f, 0.225f}},
    {.name = "clip",
     .side = 224,
     .resize = Resize::crop,
     .filter = Filter::bicubic,
     .mean = {0.48145466f, 0.4578275f, 0.40821073f},
     .deviation = {0.26862954f, 0.26130258f, 0.27577711f}},
    {.name = "inception",
     .side = 299,
     .resize = Resize::crop,
     .crop = 0.875,
     .mean = {0.5f, 0.5f, 0.5f},
     .deviation = {0.5f, 0.5f, 0.5f}},
    {.name = "caffe",
     .side = 224,
     .resize = Resize::crop,
     .crop = 0.875,
     .channels = Channels::bgr,
     .divisor = 1,
     .mean = {123.68f, 116.779f, 103.939f}},
    {.name = "yolo", .side = 640, .resize = Resize::letterbox},
    {.name = "unit"},
    {.name = "raw", .divisor = 1},
};

const Preset& preset_for(const ImageOptions& options) {
  std::vector<std::string> names;
  for (const Preset& preset : kPresets) names.emplace_back(preset.name);
  if (options.preset.empty() && (options.mean.empty() || options.deviation.empty())) {
    fail_input(
        "pictures need the normalization that the model was trained with: give --preprocess with one of {}, or "
        "both --mean and --std",
        listed(names));
  }
  const std::string name = options.preset.empty() ? "unit" : options.preset;
  const auto* found = std::ranges::find(kPresets, name, &Preset::name);
  if (found == std::end(kPresets))
    fail_input("--preprocess: expected one of {}, found \"{}\"{}", listed(names), name, suggestion(name, names));
  return *found;
}

/// A number for each channel, in the model's order.
std::vector<float> per_channel(std::string_view option, const std::vector<float>& given, const Rgb& preset,
                               const Recipe& recipe) {
  const std::size_t count = recipe.channels == Channels::grey ? 1 : 3;
  if (given.empty()) {
    if (count == 1 && preset[0] != preset[1]) fail_input("--preprocess: the preset is for colour; give {}", option);
    if (recipe.channels == Channels::bgr) return {preset.rbegin(), preset.rend()};
    return {preset.begin(), preset.begin() + count};
  }
  if (given.size() != 1 && given.size() != count)
    fail_input("{}: expected {}, found {}", option, count == 1 ? "1 number" : "1 or 3 numbers", given.size());
  for (const float value : given) {
    if (!std::isfinite(value)) fail_input("{}: expected a finite number, found {}", option, value);
    if (value > 1 && recipe.divisor != 1)
      fail_input("{}: {} is too large for pixels from 0 to 1; for 0 to 255, use --preprocess raw", option, value);
  }
  return given.size() == count ? given : std::vector<float>(count, given[0]);
}

/// As torchvision's Resize and CenterCrop have it: the longer side is rounded down, and the margin to even.
Picture cropped(const Picture& picture, ImageSize size, const Recipe& recipe) {
  const auto uncropped = [&](std::int64_t side) {
    constexpr double kSlack = 1e-6;  // keeps a whole quotient whole
    return static_cast<std::int64_t>(static_cast<double>(side) / recipe.crop + kSlack);
  };
  const auto centre = [](std::int64_t length, std::int64_t count) {
    return Extent{length, std::llrint(static_cast<double>(length - count) / 2), count};
  };
  const std::int64_t height = uncropped(size.height), width = uncropped(size.width);
  return resized(picture, centre(std::max(height, width * picture.height / picture.width), size.height),
                 centre(std::max(width, height * picture.width / picture.height), size.width), recipe.filter);
}

Picture stretched(const Picture& picture, ImageSize size, Filter filter) {
  return resized(picture, {size.height, 0, size.height}, {size.width, 0, size.width}, filter);
}

Picture letterboxed(const Picture& picture, ImageSize size, Filter filter) {
  constexpr std::uint8_t kPadding = 114;  // the grey that the YOLO family trains with
  const auto height = static_cast<double>(picture.height), width = static_cast<double>(picture.width);
  const double scale = std::min(static_cast<double>(size.height) / height, static_cast<double>(size.width) / width);
  const auto scaled = [&](double side) { return std::max<std::int64_t>(std::llrint(side * scale), 1); };
  const Picture inner = stretched(picture, {scaled(height), scaled(width)}, filter);
  Picture box(size.height, size.width, picture.channels);
  std::ranges::fill(box.pixels, kPadding);
  const std::int64_t top = (box.height - inner.height) / 2, left = (box.width - inner.width) / 2;
  for (std::int64_t y = 0; y < inner.height; ++y)
    std::copy_n(inner.at(y), inner.width * inner.channels, box.at(top + y, left));
  return box;
}

Picture fitted(const Picture& picture, ImageSize size, const Recipe& recipe) {
  if (recipe.resize == Resize::crop) return cropped(picture, size, recipe);
  if (recipe.resize == Resize::letterbox) return letterboxed(picture, size, recipe.filter);
  return stretched(picture, size, recipe.filter);
}

Tensor normalized(const Picture& picture, const Recipe& recipe) {
  const std::int64_t depth = std::ssize(recipe.mean), area = picture.height * picture.width;
  const bool planar = recipe.layout == ImageLayout::nchw;
  Tensor tensor(ElementType::float32, planar ? Shape{1, depth, picture.height, picture.width}
                                             : Shape{1, picture.height, picture.width, depth});
  const std::span<float> values = tensor.values<float>();
  for (std::int64_t c = 0; c < depth; ++c) {
    std::array<float, 256> table{};
    for (std::size_t level = 0; level < table.size(); ++level)
      table[level] = (static_cast<float>(level) / recipe.divisor - recipe.mean[c]) / recipe.deviation[c];
    const std::int64_t source = picture.channels == 1 ? 0 : recipe.channels == Channels::bgr ? 2 - c : c;
    for (std::int64_t i = 0; i < area; ++i)
      values[planar ? c * area + i : i * depth + c] = table[picture.pixels[i * picture.channels + source]];
  }
  return tensor;
}

}  // namespace

Recipe make_recipe(const ImageOptions& options) {
  constexpr double kLeastCrop = 0.01;
  constexpr std::int64_t kLongestSide = 16384;
  const Preset& preset = preset_for(options);
  Recipe recipe{.size = options.size,
                .resize = options.resize.value_or(options.crop ? Resize::crop : preset.resize),
                .crop = options.crop.value_or(preset.crop),
                .filter = options.filter.value_or(preset.filter),
                .channels = options.channels.value_or(preset.channels),
                .layout = options.layout.value_or(ImageLayout::nchw),
                .divisor = preset.divisor};
  if (!recipe.size && preset.side > 0) recipe.size = {preset.side, preset.side};
  if (recipe.size) {
    const auto [height, width] = *recipe.size;
    if (std::min(height, width) < 1 || std::max(height, width) > kLongestSide)
      fail_input("--image-size: expected sides from 1 to {}, found {}x{}", kLongestSide, height, width);
  } else if (options.resize || options.crop || options.filter) {
    fail_input("the model takes pictures of any size, so resizing them needs --image-size");
  }
  if (options.crop && recipe.resize != Resize::crop) fail_input("--crop needs --resize crop");
  if (!(recipe.crop >= kLeastCrop && recipe.crop <= 1))
    fail_input("--crop: expected the share of a side to keep, from {} to 1, found {}", kLeastCrop, recipe.crop);
  recipe.mean = per_channel("--mean", options.mean, preset.mean, recipe);
  recipe.deviation = per_channel("--std", options.deviation, preset.deviation, recipe);
  if (const float least = std::ranges::min(recipe.deviation); least <= 0)
    fail_input("--std: expected a number above 0, found {}", least);
  return recipe;
}

Tensor preprocess(Picture picture, const Recipe& recipe) {
  if (recipe.channels == Channels::grey) picture = to_grey(std::move(picture));
  if (recipe.size) picture = fitted(picture, *recipe.size, recipe);
  return normalized(picture, recipe);
}

}  // namespace qfuse::image
