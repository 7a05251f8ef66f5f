#include "kernels/pool.h"

#include "core/element_type.h"
#include "runtime/ops/image.h"
#include "runtime/ops/operands.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

using Pool = void (*)(Call&, const kernels::Pooling&, const Shape&);

void take_maximum(Call& call, const kernels::Pooling& pooling, const Shape& shape) {
  const Tensor& input = call.input(0);
  Tensor& output = call.output(input.type(), shape);
  if (is_8_bit(input.type())) {
    max_pool(call.kernels(), pooling, input.bytes(), input.type() == ElementType::int8, output.bytes());
  } else {
    const float* values = call.floats(0).data();
    max_pool(call.kernels(), pooling, values, output.values<float>().data());
  }
}

void average_floats(Call& call, const kernels::Pooling& pooling, const Shape& shape) {
  average_pool(call.kernels(), pooling, call.floats(0).data(),
               call.output(ElementType::float32, shape).values<float>().data());
}

void average_bytes(Call& call, const kernels::Pooling& pooling, const Shape& shape) {
  average_pool(call.kernels(), pooling, byte_input(call, {0}), byte_output(call, shape, 3, call.input(0).type()));
}

template <Pool Run, bool Global>
class PoolOp {
 public:
  explicit PoolOp(Setup& setup)
      : attributes_(setup, /*has_ceil_mode=*/true), count_padding_(setup.flag("count_include_pad")) {
    setup.ignore("storage_order");  // concerns only the output of indices
  }

  void operator()(Call& call) const {
    const Shape& image = call.input(0).shape();
    const Shape kernel = Global ? Shape(image.begin() + 1, image.end() - 1) : attributes_.kernel_shape();
    const kernels::Pooling pooling{attributes_.slide(image, kernel), image.back(), count_padding_};
    Run(call, pooling, output_shape(pooling.window, pooling.channels));
  }

 private:
  WindowAttributes attributes_;
  bool count_padding_;
};

constexpr OpEntry kOps[] = {
    {"AveragePool", create_on_images<PoolOp<average_floats, false>>},
    {"GlobalAveragePool", create_on_images<PoolOp<average_floats, true>>},
    {"MaxPool", create_on_images<PoolOp<take_maximum, false>>},
    {"GlobalMaxPool", create_on_images<PoolOp<take_maximum, true>>},
    {"QLinearAveragePool", create_on_images<PoolOp<average_bytes, false>>, ir::kMicrosoft},
    {"QLinearGlobalAveragePool", create_on_images<PoolOp<average_bytes, true>>, ir::kMicrosoft},
};

}  // namespace

std::span<const OpEntry> pool_ops() { return kOps; }

}  // namespace qfuse::runtime
