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

CLI::Option* add_numbers(CLI::App& app, const std::string& name, std::vector<float>& target,
                         const std::string& description) {
  return app.add_option(name, target, description)->delimiter(',')->option_text("X[,Y,Z]");
}

std::vector<CLI::Option*> add_picture_options(CLI::App& app, ImageOptions& images) {
  const auto store_size = [&images](const std::string& word) { images.size = parse_size(word); };
  return {
      add_numbers(app, "--mean", images.mean, "Subtracted from each channel, in the model's order"),
      add_numbers(app, "--std", images.deviation,
                  "What each is then divided by. Pixels run from 0 to 1, but to 255 with the presets raw and caffe"),
      add_choice<std::optional<Resize>>(
          app, "--resize", images.resize,
          {{"stretch", Resize::stretch}, {"crop", Resize::crop}, {"letterbox", Resize::letterbox}},
          "Default: the preset's"),
      app.add_option("--crop", images.crop, "The share of each side to keep, as in 0.875")->option_text("SHARE"),
      add_choice<std::optional<Filter>>(
          app, "--filter", images.filter,
          {{"bilinear", Filter::bilinear}, {"bicubic", Filter::bicubic}, {"lanczos", Filter::lanczos}},
          "Default: the preset's"),
      add_choice<std::optional<Channels>>(app, "--channels", images.channels,
                                          {{"rgb", Channels::rgb}, {"bgr", Channels::bgr}, {"grey", Channels::grey}},
                                          "Default: the preset's, or grey for one channel"),
      app.add_option_function<std::string>("--image-size", store_size, "For a model that leaves it free")
          ->option_text("HxW"),
      add_choice<std::optional<ImageLayout>>(app, "--layout", images.layout,
                                             {{"nchw", ImageLayout::nchw}, {"nhwc", ImageLayout::nhwc}},
                                             "For a model whose shape does not show it")};
}

}  // namespace

void add_data(CLI::App& app, Arguments& arguments) {
  DataOptions& options = arguments.data_options;
  CLI::Option* data = app.add_option("--data", arguments.data, ".npz or .npy, or a folder of those or of pictures")
                          ->required(arguments.command != Command::quantize)
                          ->option_text("PATH")
                          ->group(kData);
  const auto store_count = [&options](const std::string& word) { options.samples = parse_count(word); };
  app.add_option_function<std::string>("--samples", store_count, "Use no more than these")
      ->option_text("N")
      ->group(kData)
      ->needs(data);
  app.add_option("--preprocess", options.images.preset, "imagenet, clip, inception, caffe, yolo, unit or raw")
      ->option_text("PRESET")
      ->group(kData)
      ->needs(data);
  for (CLI::Option* option : add_picture_options(app, options.images)) option->group(kPictures)->needs(data);
}

void add_labels(CLI::App& app, Arguments& arguments) {
  DataOptions& options = arguments.data_options;
  CLI::Option* labels = app.add_option("--labels", options.labels, "Class indexes: CSV, TSV, one per line, or .npy")
                            ->option_text("FILE")
                            ->group(kData)
                            ->needs("--data");
  app.add_option("--label-column", options.label_column, "Its heading or number, where the table leaves it open")
      ->option_text("NAME")
      ->group("Advanced")
      ->needs(labels);
}

}  // namespace qfuse::cli
