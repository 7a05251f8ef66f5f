#include "data/picture_input.h"

#include "core/convert.h"
#include "core/element_type.h"
#include "data/decoder_past.h"
#include "data/samples.h"
#include "image/decode.h"
#include "image/preprocess.h"
#include "io/files.h"
#include "ir/op_traits.h"

namespace qfuse::data {
namespace {

using Size = std::optional<std::int64_t>;

bool counts_channels(Size size) { return size == 1 || size == 3; }

/// The number of channels that a convolution expects of the value.
Size convolved_channels(const ir::Value& value, int steps_left = 16) {
  if (steps_left == 0) return std::nullopt;
  for (const ir::Use& use : value.uses()) {
    const ir::Node& node = *use.node;
    if (use.index != 0) continue;
    if (has_trait(node, ir::kKeepsAxes)) {
      if (const Size found = node.output() ? convolved_channels(*node.output(), steps_left - 1) : Size()) return found;
    }
    if (!node.is("Conv") && !node.is("QLinearConv")) continue;
    const ir::Value* weight = node.input(traits_of(node)->positions().weight.values);
    if (weight && weight->produced_by("DequantizeLinear")) weight = weight->producer()->input(0);
    if (weight && weight->constant() && weight->constant()->rank() == 4)
      return weight->constant()->shape()[1] * node.integer("group", 1);
  }
  return std::nullopt;
}

class PictureInput {
 public:
  explicit PictureInput(const ir::Value& input)
      : input_(input), dims_(input.type.shape.value_or(std::vector<ir::Dim>(4))), rank_(dims_.size()) {
    if (rank_ != 3 && rank_ != 4) fail("is not that of pictures");
    for (std::size_t i = 0; i < 3; ++i) sizes_[i] = dims_[rank_ - 3 + i].size;
    if (rank_ == 3 && !counts_channels(sizes_[0]) && !counts_channels(sizes_[2])) sizes_[0] = 1;  // [N, H, W]
    if (rank_ == 4 && !sizes_[0]) sizes_[0] = convolved_channels(input);
  }

  /// Sets what the model settles. Throws InputError if the options say otherwise.
  void settle(ImageOptions& options) const {
    if (!options.layout) options.layout = layout();
    const bool planar = options.layout == ImageLayout::nchw;
    settle_channels(sizes_[planar ? 0 : 2], options);
    const Size height = sizes_[planar ? 1 : 0], width = sizes_[planar ? 2 : 1];
    if (const std::optional<ImageSize> given = options.size) {
      if (height.value_or(given->height) != given->height || width.value_or(given->width) != given->width)
        fail(text("does not take --image-size {}x{}", given->height, given->width));
    } else if (height && width) {
      options.size = {*height, *width};
    } else if (height || width) {
      fail("leaves one side free; give --image-size");
    }
  }

  bool has_batch_axis() const { return rank_ == 4; }

 private:
  ImageLayout layout() const {
    if (counts_channels(sizes_[0])) return ImageLayout::nchw;
    if (counts_channels(sizes_[2])) return ImageLayout::nhwc;
    fail(sizes_[0] && sizes_[2] ? "has no axis of 1 or 3 channels"
                                : "does not show where the channels are; give --layout");
  }

  void settle_channels(Size count, ImageOptions& options) const {
    if (!count) return;
    if (!counts_channels(count)) fail(text("has {} channels in that layout, and pictures have 1 or 3", *count));
    if (count == 1 && !options.channels) options.channels = Channels::grey;
    if ((count == 1) != (options.channels == Channels::grey)) fail("does not go with that --channels");
  }

  [[noreturn]] void fail(const std::string& problem) const {
    fail_input("input \"{}\": its shape {} {}", input_.name(), dims_text(dims_), problem);
  }

  const ir::Value& input_;
  std::vector<ir::Dim> dims_;
  std::size_t rank_;
  Size sizes_[3];  // without the batch
};

bool keeps_pixels(const image::Recipe& recipe) {
  const auto all_are = [](const std::vector<float>& values, float value) {
    return std::ranges::count(values, value) == std::ssize(values);
  };
  return recipe.divisor == 1 && all_are(recipe.mean, 0) && all_are(recipe.deviation, 1);
}

}  // namespace

ReadSample picture_reader(const ir::Graph& graph, ImageOptions options, const Note& note) {
  const ir::Values inputs = inputs_without_past(graph);
  if (inputs.size() != 1)
    fail_input("pictures feed one input, and the model has {}; save its inputs in an .npz file", inputs.size());
  const PictureInput input(*inputs[0]);
  input.settle(options);
  const image::Recipe recipe = image::make_recipe(options);
  if (recipe.size && !options.size) {
    note(text("The model takes pictures of any size, so they get the preset's {}x{}. --image-size sets another.",
              recipe.size->height, recipe.size->width));
  }
  const ElementType type = inputs[0]->type.element;
  if (!is_floating(type) && (!keeps_pixels(recipe) || type == ElementType::int8 || bits_of(type) < 8)) {
    fail_input("input \"{}\" takes {}, which cannot hold such pixels; plain ones from 0 to 255 are --preprocess raw",
               inputs[0]->name(), type);
  }
  return [recipe, type, note, name = inputs[0]->name(),
          batched = input.has_batch_axis()](const std::filesystem::path& path) {
    image::Picture picture = image::decode(io::InputFile(path).read_all());
    if (picture.had_16_bits)
      note("Converted 16-bit pictures to their upper 8 bits. For a model that needs more, save arrays instead.");
    const Tensor tensor = converted(image::preprocess(std::move(picture), recipe), type);
    return Sample{{name, batched ? tensor : tensor.reshaped({tensor.shape().begin() + 1, tensor.shape().end()})}};
  };
}

}  // namespace qfuse::data
