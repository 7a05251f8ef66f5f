#include <numeric>

#include "core/convert.h"
#include "core/shape.h"
#include "kernels/interpolation.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Linear Resize on bytes. Its inputs are Resize's four, then the scale and zero point of the input and the output.
class IntegerResize {
 public:
  explicit IntegerResize(Setup& setup)
      : float_resize_(resize_ops()[0].create(setup)), axes_(setup.optional<Shape>("axes")) {}

  void operator()(Call& call) const {
    const Tensor& input = call.input(0);
    if (input.rank() == 0) fail_input("expected an input of 1 or more axes, found a scalar");
    const Shape named = axes_.value_or(all_axes(input.rank()));
    Shape shape = input.shape();
    std::vector<kernels::InterpolatedAxis> axes;
    for (const std::int64_t length : shape) axes.push_back({length});
    for (std::size_t i = 0; i < named.size(); ++i) {
      const std::size_t at = resolve_axis(named[i], input.rank());
      Shape line(input.rank(), 1);
      line[at] = axes[at].input;
      const Tensor ramp = ramp_of(line);
      axes[at].positions = resized(call, ramp, i, named.size());
      shape[at] = std::ssize(axes[at].positions);
      if (std::ranges::equal(axes[at].positions, ramp.values<float>())) axes[at].positions.clear();
    }
    const kernels::ByteOutput output = byte_output(call, shape, 6, input.type());
    if (element_count(shape) > 0) interpolate(call.kernels(), axes, byte_input(call, {0, 4}), output);
  }

 private:
  static Tensor ramp_of(const Shape& shape) {
    Shape indices(element_count(shape));
    std::iota(indices.begin(), indices.end(), 0);
    return converted(Tensor::of(shape, indices), ElementType::float32);
  }

  /// Applies entry `index` of the scales or sizes alone. Interpolating the indices 0, 1, 2... gives the position
  /// that each output reads, so the rules for coordinates and lengths stay in the float op.
  std::vector<float> resized(Call& call, const Tensor& ramp, std::size_t index, std::size_t count) const {
    const std::size_t operand = call.optional_input(3) && call.input(3).size() > 0 ? 3 : 2;
    const std::vector<double> given = to_vector<double>(call.input(operand));
    if (given.size() != count) fail_input("expected {} scales or sizes, found {}", count, given.size());
    std::vector<double> ones(count, 1);
    ones[index] = given[index];
    const Tensor request = converted(vector_tensor(ones), call.input(operand).type());
    std::array<const Tensor*, 4> inputs{&ramp};
    inputs[operand] = &request;
    return to_vector<float>(result_of(float_resize_, call.resources(), inputs));
  }

  Operator float_resize_;
  std::optional<Shape> axes_;
};

constexpr OpEntry kIntegerResizeOps[] = {{"QLinearResize", create<IntegerResize>, kPrivate}};

}  // namespace

std::span<const OpEntry> integer_resize_ops() { return kIntegerResizeOps; }

}  // namespace qfuse::runtime
