#include "references.h"

#ifdef QFUSE_HAS_ONEDNN
#include <omp.h>

#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>

namespace qfuse::kernels {
namespace {

using dnnl::memory;
using Type = memory::data_type;
using Tag = memory::format_tag;

dnnl::cpu_isa cap_for(std::string_view isa) {
  if (isa == "avx2") return dnnl::cpu_isa::avx2;
  if (isa == "avx-vnni") return dnnl::cpu_isa::avx2_vnni;
  if (isa == "avx512bw") return dnnl::cpu_isa::avx512_core;
  return isa == "avx512-vnni" ? dnnl::cpu_isa::avx512_core_vnni : dnnl::cpu_isa::isa_default;
}

dnnl::primitive_desc describe(const dnnl::engine& engine, const Layer& layer) {
  dnnl::primitive_attr scales;
  if (layer.kernel == 0) {
    scales.set_scales_mask(DNNL_ARG_WEIGHTS, 2);
    return dnnl::matmul::primitive_desc(
        engine, {{layer.size, layer.inputs}, Type::u8, Tag::ab}, {{layer.inputs, layer.outputs}, Type::s8, Tag::any},
        {{1, layer.outputs}, Type::f32, Tag::ab}, {{layer.size, layer.outputs}, Type::u8, Tag::ab}, scales);
  }
  const std::int64_t side = layer.window().axes[0].output, pad = layer.kernel / 2;
  memory::dims weights{layer.filter().outputs, layer.filter().inputs, layer.kernel, layer.kernel};
  if (layer.groups > 1) weights.insert(weights.begin(), layer.groups);
  scales.set_scales_mask(DNNL_ARG_WEIGHTS, layer.groups > 1 ? 3 : 1);
  return dnnl::convolution_forward::primitive_desc(
      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto,
      {{1, layer.inputs, layer.size, layer.size}, Type::u8, Tag::nhwc}, {weights, Type::s8, Tag::any},
      {{layer.outputs}, Type::f32, Tag::a}, {{1, layer.outputs, side, side}, Type::u8, Tag::nhwc},
      {layer.stride, layer.stride}, {pad, pad}, {pad, pad}, scales);
}

template <class T>
memory random_memory(const dnnl::engine& engine, const memory::desc& layout, int limit) {
  const memory result(layout, engine);
  const Tensor values = random_tensor<T>(static_cast<std::int64_t>(layout.get_size() / sizeof(T)), limit);
  std::memcpy(result.get_data_handle(), values.bytes(), values.byte_size());
  return result;
}

}  // namespace

Workload onednn_layer(std::string_view isa, const Layer& layer) {
  [[maybe_unused]] static const dnnl::status capped = dnnl::set_max_cpu_isa(cap_for(isa));
  omp_set_num_threads(1);
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::primitive_desc description = describe(engine, layer);
  const std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC, random_memory<std::uint8_t>(engine, description.src_desc(0), 127)},
      {DNNL_ARG_WEIGHTS, random_memory<std::int8_t>(engine, description.weights_desc(0), 64)},
      {DNNL_ARG_BIAS, random_memory<float>(engine, description.weights_desc(1), 4)},
      {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, random_memory<float>(engine, {{layer.outputs}, Type::f32, Tag::a}, 1)},
      {DNNL_ARG_DST, memory(description.dst_desc(0), engine)}};
  return {[engine, arguments, primitive = dnnl::primitive(description), stream = dnnl::stream(engine)]() mutable {
            primitive.execute(stream, arguments);
            stream.wait();
          },
          layer.multiply_adds()};
}

}  // namespace qfuse::kernels
#else
qfuse::kernels::Workload qfuse::kernels::onednn_layer(std::string_view /*isa*/, const Layer& /*layer*/) { return {}; }
#endif
