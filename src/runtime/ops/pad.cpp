// Pad, which works one axis at a time by mapping each output index to an input index. Resize has its own file.
#include "core/allocation_cap.h"
#include "core/convert.h"
#include "core/element_type.h"
#include "core/limits.h"
#include "core/shape.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

enum class PadMode { constant, reflect, edge, wrap };

/// Where the element at `index` comes from, on an axis of `length`; -1 for the fill value.
std::int64_t pad_source(PadMode mode, std::int64_t index, std::int64_t length) {
  if (index >= 0 && index < length) return index;
  if (mode == PadMode::constant) return -1;
  if (length == 0) fail_input("an empty axis can only be padded with a constant");
  if (mode == PadMode::edge || length == 1) return index < 0 ? 0 : length - 1;
  const std::int64_t period = mode == PadMode::wrap ? length : 2 * (length - 1);
  const std::int64_t phase = (index % period + period) % period;
  return phase < length ? phase : period - phase;
}

Operator pad(Setup& setup) {
  return [mode = setup.choice<PadMode>("mode", {"constant", "reflect", "edge", "wrap"})](Call& call) {
    Tensor result = call.input(0);
    const Shape pads = to_vector<std::int64_t>(call.input(1)), axes = axes_or_leading(call, 3, result.rank());
    if (pads.size() != 2 * axes.size()) fail_input("expected {} pads, found {}", 2 * axes.size(), pads.size());
    const bool has_fill = call.optional_input(2) && call.input(2).size() > 0;
    const Tensor fill = has_fill ? converted(call.input(2), result.type()) : Tensor(result.type(), {});
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const std::size_t axis = resolve_axis(axes[i], result.rank());
      const std::int64_t before = pads[i], after = pads[axes.size() + i];
      if (before == 0 && after == 0) continue;
      // Negative pads crop first.
      const std::int64_t most = input_limits.tensor_elements;
      if (std::min(before, after) < -most || std::max(before, after) > most)
        fail_input("the pads {} are out of range", shape_text(pads));
      const std::int64_t first = std::max<std::int64_t>(-before, 0);
      const std::int64_t kept = result.shape()[axis] - first + std::min<std::int64_t>(after, 0);
      Shape padded = result.shape();
      padded[axis] += before + after;
      AllocationCap::check(byte_size_of(result.type(), element_count(padded)));
      AllocationCap::check(padded[axis] * sizeof(std::int64_t));
      Shape indices(padded[axis]);
      for (std::int64_t out = 0; out < std::ssize(indices); ++out) {
        const std::int64_t source = pad_source(mode, out - before - first, std::max<std::int64_t>(kept, 0));
        indices[out] = source < 0 ? source : first + source;
      }
      result = take_along(call, result, axis, indices, &fill);
    }
    call.set_output(result);
  };
}

constexpr OpEntry kPadOps[] = {{.op = "Pad", .create = pad, .takes_half = true}};

}  // namespace

std::span<const OpEntry> pad_ops() { return kPadOps; }

}  // namespace qfuse::runtime
