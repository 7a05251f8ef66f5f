// Ops on boxes: pooling over regions of interest, and non-maximum suppression.
#include <cmath>

#include "core/convert.h"
#include "core/shape.h"
#include "runtime/ops/interpolation.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// The feature maps in input 0, [batch, channels, height, width].
class FeatureMaps {
 public:
  explicit FeatureMaps(const Call& call) : values_(call.floats(0)), shape_(call.input(0).shape()) {
    if (shape_.size() != 4 || height() == 0 || width() == 0)
      fail_input("expected feature maps of 4 axes with pixels in them, found the shape {}", shape_text(shape_));
  }

  std::int64_t channels() const { return shape_[1]; }
  std::int64_t height() const { return shape_[2]; }
  std::int64_t width() const { return shape_[3]; }

  const float* plane(std::int64_t sample, std::int64_t channel) const {
    if (sample < 0 || sample >= shape_[0]) fail_input("the batch index {} is outside a batch of {}", sample, shape_[0]);
    return &values_[(sample * channels() + channel) * height() * width()];
  }

 private:
  std::span<const float> values_;
  Shape shape_;
};

/// The number of regions in input 1.
std::int64_t region_count(const Call& call, std::int64_t columns) {
  const Shape& shape = call.input(1).shape();
  if (shape.size() != 2 || shape[1] != columns)
    fail_input("expected regions of shape [count, {}], found {}", columns, shape_text(shape));
  if (!all_finite(converted(call.input(1), ElementType::float32)))
    fail_input("expected finite regions, found infinity or NaN");
  return shape[0];
}

class RoiAlign {
 public:
  explicit RoiAlign(Setup& setup)
      : takes_maximum_(setup.choice<bool>("mode", {"avg", "max"})),
        shifts_(!setup.choice<bool>("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"})),
        height_(setup.integer("output_height", 1)),
        width_(setup.integer("output_width", 1)),
        sampling_ratio_(setup.integer("sampling_ratio", 0)),
        scale_(setup.real("spatial_scale", 1)) {
    if (sampling_ratio_ < 0) fail_input("expected a sampling_ratio of 0 or more, found {}", sampling_ratio_);
  }

  void operator()(Call& call) const {
    const FeatureMaps maps(call);
    const std::int64_t count = region_count(call, 4);
    const Shape samples = to_vector<std::int64_t>(call.input(2));
    if (std::ssize(samples) != count) fail_input("expected {} batch indices, found {}", count, samples.size());
    Tensor& output = call.output(ElementType::float32, {count, maps.channels(), height_, width_});
    float* out = output.values<float>().data();
    for (std::int64_t region = 0; region < count && output.size() > 0; ++region) {
      const float* box = &call.floats(1)[4 * region];
      const std::vector<Bin> rows = bins(box[1], box[3], height_, maps.height()),
                             columns = bins(box[0], box[2], width_, maps.width());
      for (std::int64_t channel = 0; channel < maps.channels(); ++channel) {
        const float* plane = maps.plane(samples[region], channel);
        for (const Bin& row : rows) {
          for (const Bin& column : columns) *out++ = pool(plane, maps.width(), row, column);
        }
      }
    }
  }

 private:
  /// The sampling points of a bin along one axis. Each has two taps, unless it is off the map and so reads zero.
  struct Bin {
    std::int64_t points;
    std::vector<Tap> taps;

    bool is_on_map() const { return std::ssize(taps) == 2 * points; }
  };

  std::vector<Bin> bins(float from, float to, std::int64_t count, std::int64_t length) const {
    constexpr float kMostPoints = 4096;
    const float shift = shifts_ ? 0.5F : 0, start = from * scale_ - shift, extent = to * scale_ - shift - start;
    const float size = (shifts_ ? extent : std::max(extent, 1.0F)) / static_cast<float>(count);
    const float points = sampling_ratio_ > 0 ? static_cast<float>(sampling_ratio_) : std::max(std::ceil(size), 0.0F);
    if (!(points <= kMostPoints))
      fail_unsupported("a bin with {} sampling points along an axis is not supported; at most {}", points, kMostPoints);
    std::vector<Bin> result(count, Bin{static_cast<std::int64_t>(points)});
    for (std::int64_t bin = 0; bin < count; ++bin) {
      for (std::int64_t point = 0; point < result[bin].points; ++point) {
        add_point(start + static_cast<float>(bin) * size + (static_cast<float>(point) + 0.5F) * size / points, length,
                  result[bin].taps);
      }
    }
    return result;
  }

  /// A point up to one pixel off the map moves onto its edge.
  static void add_point(float position, std::int64_t length, std::vector<Tap>& taps) {
    if (!(position >= -1 && position <= static_cast<float>(length))) return;
    const float inside = std::clamp(position, 0.0F, static_cast<float>(length - 1)),
                fraction = inside - std::floor(inside);
    const std::int64_t below = std::min(static_cast<std::int64_t>(inside), length - 1);
    taps.push_back({below, 1 - fraction});
    taps.push_back({std::min(below + 1, length - 1), fraction});
  }

  /// The maximum is over the weighted taps and not over the interpolated points: ONNX's tests define it so.
  float pool(const float* plane, std::int64_t width, const Bin& row, const Bin& column) const {
    if (row.taps.empty() || column.taps.empty()) return 0;
    float sum = 0, greatest = row.is_on_map() && column.is_on_map() ? -INFINITY : 0;
    for (const Tap& y : row.taps) {
      for (const Tap& x : column.taps) {
        const float term = y.weight * x.weight * plane[y.index * width + x.index];
        sum += term;
        greatest = std::max(greatest, term);
      }
    }
    return takes_maximum_ ? greatest : sum / static_cast<float>(row.points * column.points);
  }

  bool takes_maximum_, shifts_;
  std::int64_t height_, width_, sampling_ratio_;
  float scale_;
};

struct PixelRange {
  std::int64_t begin, end;
};

/// Cuts the pixels from `from` to `to`, both included, into `count` bins that may overlap.
std::vector<PixelRange> whole_pixel_bins(float from, float to, std::int64_t count, std::int64_t length) {
  const float start = std::round(bounded_position(from));
  const float size = std::max(std::round(bounded_position(to)) - start + 1, 1.0F) / static_cast<float>(count);
  const auto pixel = [&](float offset) {
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(start + offset), 0, length);
  };
  std::vector<PixelRange> bins(count);
  for (std::int64_t bin = 0; bin < count; ++bin) {
    bins[bin] = {pixel(std::floor(static_cast<float>(bin) * size)),
                 pixel(std::ceil(static_cast<float>(bin + 1) * size))};
  }
  return bins;
}

/// 0 for an empty bin.
float bin_maximum(const float* plane, std::int64_t width, PixelRange rows, PixelRange columns) {
  if (rows.begin >= rows.end || columns.begin >= columns.end) return 0;
  float greatest = -INFINITY;
  for (std::int64_t y = rows.begin; y < rows.end; ++y) {
    for (std::int64_t x = columns.begin; x < columns.end; ++x) greatest = std::max(greatest, plane[y * width + x]);
  }
  return greatest;
}

Operator max_roi_pool(Setup& setup) {
  const auto pooled = setup.required<Shape>("pooled_shape");
  if (pooled.size() != 2) fail_input("expected a pooled_shape of 2 lengths, found {}", shape_text(pooled));
  return [pooled, scale = setup.real("spatial_scale", 1)](Call& call) {
    const FeatureMaps maps(call);
    const std::int64_t count = region_count(call, 5);
    Tensor& output = call.output(ElementType::float32, {count, maps.channels(), pooled[0], pooled[1]});
    float* out = output.values<float>().data();
    for (std::int64_t region = 0; region < count && output.size() > 0; ++region) {
      const float* box = &call.floats(1)[5 * region];
      const auto rows = whole_pixel_bins(box[2] * scale, box[4] * scale, pooled[0], maps.height()),
                 columns = whole_pixel_bins(box[1] * scale, box[3] * scale, pooled[1], maps.width());
      for (std::int64_t channel = 0; channel < maps.channels(); ++channel) {
        const float* plane = maps.plane(static_cast<std::int64_t>(bounded_position(box[0])), channel);
        for (const PixelRange row : rows) {
          for (const PixelRange column : columns) *out++ = bin_maximum(plane, maps.width(), row, column);
        }
      }
    }
  };
}

struct Box {
  float low[2], high[2];

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

/// Each box is a centre and a size, or else two opposite corners in any order.
std::vector<Box> read_boxes(std::span<const float> values, bool centred) {
  std::vector<Box> boxes(values.size() / 4);
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const float first = values[4 * i + axis], second = values[4 * i + 2 + axis];
      boxes[i].low[axis] = centred ? first - second / 2 : std::min(first, second);
      boxes[i].high[axis] = centred ? first + second / 2 : std::max(first, second);
    }
  }
  return boxes;
}

float intersection_over_union(const Box& a, const Box& b) {
  float shared = 1;
  for (std::size_t axis = 0; axis < 2; ++axis)
    shared *= std::max(std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]), 0.0F);
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

struct Suppression {
  std::int64_t most_boxes;
  float iou_threshold;
  std::optional<float> score_threshold;

  /// The boxes that survive, best first. Among equal scores the lower index wins.
  Shape select(std::span<const Box> boxes, std::span<const float> scores) const {
    Shape candidates, kept;
    for (std::int64_t i = 0; i < std::ssize(scores); ++i) {
      if (score_threshold ? scores[i] > *score_threshold : !std::isnan(scores[i])) candidates.push_back(i);
    }
    std::ranges::sort(candidates, [&](std::int64_t a, std::int64_t b) {
      return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
    });
    for (const std::int64_t candidate : candidates) {
      if (std::ssize(kept) >= most_boxes) break;
      const auto overlaps = [&](std::int64_t other) {
        return intersection_over_union(boxes[candidate], boxes[other]) > iou_threshold;
      };
      if (std::ranges::none_of(kept, overlaps)) kept.push_back(candidate);
    }
    return kept;
  }
};

Suppression read_suppression(const Call& call) {
  Suppression rule{call.scalar_or<std::int64_t>(2, 0), call.scalar_or(3, 0.0F)};
  if (call.optional_input(4)) rule.score_threshold = to_scalar<float>(call.input(4));
  if (!(rule.iou_threshold >= 0 && rule.iou_threshold <= 1))
    fail_input("expected an iou_threshold from 0 to 1, found {}", rule.iou_threshold);
  return rule;
}

Operator non_max_suppression(Setup& setup) {
  return [centred = setup.flag("center_point_box")](Call& call) {
    const Shape& shape = call.input(1).shape();
    if (shape.size() != 3 || call.input(0).shape() != Shape{shape[0], shape[2], 4}) {
      fail_input("boxes of shape {} do not suit scores of shape {}", shape_text(call.input(0).shape()),
                 shape_text(shape));
    }
    const Suppression rule = read_suppression(call);
    const std::vector<Box> boxes = read_boxes(call.floats(0), centred);
    const std::span<const float> scores = call.floats(1);
    const std::int64_t classes = shape[1], count = shape[2];
    Shape triples;
    for (std::int64_t row = 0; row * count < std::ssize(scores); ++row) {
      const std::int64_t sample = row / classes;
      for (const std::int64_t box :
           rule.select(std::span(boxes).subspan(sample * count, count), scores.subspan(row * count, count))) {
        for (const std::int64_t index : {sample, row % classes, box}) triples.push_back(index);
      }
    }
    call.set_output(Tensor::of<std::int64_t>({std::ssize(triples) / 3, 3}, triples));
  };
}

constexpr OpEntry kDetectionOps[] = {
    {"MaxRoiPool", max_roi_pool},
    {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", create<RoiAlign>},
};

}  // namespace

std::span<const OpEntry> detection_ops() { return kDetectionOps; }

}  // namespace qfuse::runtime
