#include "ir/listed_axes.h"

#include "core/convert.h"
#include "core/shape.h"

namespace qfuse::ir {
namespace {

constexpr std::size_t kAxesOfPad = 3, kRegion = 1, kScales = 2, kSizes = 3;

/// Widens operands that have one entry for each listed axis, or one such list for each end.
class Widener {
 public:
  Widener(const Node& node, Shape axes, std::size_t rank) : spec_(node.spec()), rank_(rank), axes_(std::move(axes)) {
    for (std::int64_t& axis : axes_) axis = static_cast<std::int64_t>(resolve_axis(axis, rank));
  }

  Patch pad() && {
    widen(1, patch_.constant("no_pads", vector_tensor(Shape(2 * rank_))), 2);
    spec_.inputs.resize(kAxesOfPad);
    return std::move(*this).finish();
  }

  Patch resize(bool crops, bool by_sizes) && {
    if (crops) {
      std::vector<float> whole(2 * rank_, 1);
      std::fill_n(whole.begin(), rank_, 0.0F);
      widen(kRegion, patch_.constant("whole", converted(vector_tensor(whole), spec_.inputs[kRegion]->type.element)), 2);
    } else {
      spec_.inputs[kRegion] = nullptr;
    }
    if (by_sizes) {
      widen(kSizes, patch_.compute("sizes", {.op = "Shape", .inputs = {spec_.inputs[0]}}, {ElementType::int64}), 1);
    } else {
      widen(kScales, patch_.constant("unscaled", vector_tensor(std::vector<float>(rank_, 1))), 1);
    }
    spec_.attributes.erase("axes");
    return std::move(*this).finish();
  }

 private:
  void widen(std::size_t index, const Value* neutral, std::size_t ends) {
    Shape places;
    for (std::size_t end = 0; end < ends; ++end) {
      for (const std::int64_t axis : axes_) places.push_back(axis + static_cast<std::int64_t>(end * rank_));
    }
    const Value* listed = spec_.inputs[index];
    spec_.inputs[index] = patch_.compute(
        listed->name(),
        {.op = "ScatterElements", .inputs = {neutral, patch_.constant("places", vector_tensor(places)), listed}},
        {listed->type.element});
  }

  Patch finish() && {
    patch_.add(std::move(spec_));
    return std::move(patch_);
  }

  Patch patch_;
  NodeSpec spec_;
  std::size_t rank_;
  Shape axes_;
};

}  // namespace

bool lists_axes(const Node& node) {
  if (node.is("Pad")) return node.input(kAxesOfPad) != nullptr;
  return (node.is("Resize") || node.is("CenterCropPad")) && !node.attribute("axes", Shape{}).empty();
}

Outcome cover_all_axes(const Node& node) {
  const std::optional<std::size_t> rank = lists_axes(node) ? node.input(0)->rank() : std::nullopt;
  if (!rank || node.is("CenterCropPad")) return no_match;
  if (node.is("Pad")) {
    const Tensor* axes = node.constant_input(kAxesOfPad);
    return axes ? Outcome(Widener(node, to_vector<std::int64_t>(*axes), *rank).pad()) : no_match;
  }
  const bool crops = node.attribute<std::string>("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  const Tensor* sizes = node.constant_input(kSizes);
  const bool by_sizes = sizes ? sizes->size() > 0 : node.input(kSizes) != nullptr;
  if (by_sizes ? node.attribute<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch" : !node.input(kScales))
    return no_match;
  if (crops && (!node.input(kRegion) || node.input(kRegion)->type.element == ElementType::undefined)) return no_match;
  return Widener(node, node.attribute("axes", Shape{}), *rank).resize(crops, by_sizes);
}

}  // namespace qfuse::ir
