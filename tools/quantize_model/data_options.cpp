#include <charconv>

#include "common_options.h"

namespace qfuse::cli {
namespace {

constexpr char kData[] = "Data", kPictures[] = "Advanced, for pictures";

/// "224", or "480x640".
ImageSize parse_size(const std::string& word) {
  ImageSize size;
  const char* end = word.data() + word.size();
  std::from_chars_result read = std::from_chars(word.data(), end, size.height);
  size.width = size.height;
  if (read.ec == std::errc{} && *read.ptr == 'x') read = std::from_chars(read.ptr + 1, end, size.width);
  if (read.ec != std::errc{} || read.ptr != end)
    throw InputError("--image-size: expected a side, or a height and a width as in 480x640, found \"" + word + '"');
  return size;
}

std::size_t parse_count(const std::string& word) {
  std::size_t count = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), count);
  if (error != std::errc{} || end != word.data() + word.size() || count == 0)
    throw InputError("--samples: expected a whole number from 1, found \"" + word + '"');
  return count;
}

std::vector<CLI::Option*> add_picture_options(CLI::App& app, ImageOptions& images) {
  using options::Choice;
  const Choice resize(&images.resize,
                      {{"stretch", Resize::stretch}, {"crop", Resize::crop}, {"letterbox", Resize::letterbox}});
  const Choice filter(&images.filter,
                      {{"bilinear", Filter::bilinear}, {"bicubic", Filter::bicubic}, {"lanczos", Filter::lanczos}});
  const Choice channels(&images.channels, {{"rgb", Channels::rgb}, {"bgr", Channels::bgr}, {"grey", Channels::grey}});
  const Choice layout(&images.layout, {{"nchw", ImageLayout::nchw}, {"nhwc", ImageLayout::nhwc}});
  const auto store_size = [&images](const std::string& word) { images.size = parse_size(word); };
  return {add_option(app, "--mean", images.mean, "X[,Y,Z]", "Subtracted from each channel, in the model's order")
              ->delimiter(','),
          add_option(app, "--std", images.deviation, "X[,Y,Z]",
                     "What each is then divided by. Pixels run from 0 to 1, but to 255 with the presets raw and caffe")
              ->delimiter(','),
          add_option(app, {"resize", resize, "", "Default: the preset's"}),
          add_option(app, {"crop", &images.crop, "SHARE", "The share of each side to keep, as in 0.875"}),
          add_option(app, {"filter", filter, "", "Default: the preset's"}),
          add_option(app, {"channels", channels, "", "Default: the preset's, or grey for one channel"}),
          app.add_option_function<std::string>("--image-size", store_size, "For a model that leaves it free")
              ->option_text("HxW"),
          add_option(app, {"layout", layout, "", "For a model whose shape does not show it"})};
}

}  // namespace

void add_data(CLI::App& app, Arguments& arguments) {
  DataOptions& options = arguments.data_options;
  CLI::Option* data =
      add_option(app, "--data", arguments.data, "PATH", ".npz, .npy or pictures; for a folder also text or audio")
          ->required(arguments.command != Command::quantize && arguments.command != Command::bench)
          ->group(kData);
  const auto store_count = [&options](const std::string& word) { options.samples = parse_count(word); };
  app.add_option_function<std::string>("--samples", store_count, "Use no more than these")
      ->option_text("N")
      ->group(kData)
      ->needs(data);
  add_option(app, "--preprocess", options.images.preset, "PRESET",
             "imagenet, clip, inception, caffe, yolo, unit or raw")
      ->group(kData)
      ->needs(data);
  for (CLI::Option* option : add_picture_options(app, options.images)) option->group(kPictures)->needs(data);
}

CLI::Option* add_labels(CLI::App& app, Arguments& arguments) {
  DataOptions& options = arguments.data_options;
  CLI::Option* labels =
      add_option(app, "--labels", options.labels, "FILE", "Class indexes: CSV, TSV, one per line, or .npy")
          ->group(kData)
          ->needs("--data");
  add_option(app, "--label-column", options.label_column, "NAME",
             "Its heading or number, where the table leaves it open")
      ->group("Advanced")
      ->needs(labels);
  return labels;
}

}  // namespace qfuse::cli
