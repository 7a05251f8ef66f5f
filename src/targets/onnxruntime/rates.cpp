// The tables are what bench/fit_rates.py prints, with the scatter of each fit. docs/benchmarks.md names the CPU.
#include "targets/onnxruntime/rates.h"

namespace qfuse::targets::onnxruntime {
namespace {

constexpr Rates kAvx2{
    .block = 8,
    .run = 3164,
    .call = 458,
    .integer_call = 691,
    .hard_swish = {0, 0.172, 0, 0},
    .arithmetic = {0, 0.102, 0, 0},                       // ±9%
    .blocked_conv = {0.0127, 0.0112, 0.0271, 0.721},      // ±16%
    .blocked_depthwise = {0.0251, 0, 0, 0},               // ±15%
    .conv_transpose = {0.0138, 0.0877, 0, 0},             // ±2%
    .copy = {0, 0.0461, 0, 0},                            // ±20%
    .costly = {0, 0.233, 0, 5.9},                         // ±4%
    .dequantize = {0, 0.0257, 0, 0},                      // ±32%
    .integer_add = {0, 0.0822, 0, 0},                     // ±2%
    .integer_average = {0, 0.0211, 0, 0},                 // ±7%
    .integer_conv = {0.00715, 0.0813, 0, 0.405},          // ±11%
    .integer_depthwise = {0.0325, 0.136, 0, 0},           // ±15%
    .integer_gemm_conv = {0.00644, 0.25, 0.0172, 0.681},  // ±23%
    .integer_matmul = {0.0069, 0.148, 0.00244, 0.0489},   // ±4%
    .integer_mul = {0, 0.164, 0, 0},                      // ±2%
    .integer_odd_depthwise = {0.0496, 0.175, 0, 0},       // ±26%
    .integer_pool = {0.00868, 0, 0, 5.64},                // ±3%
    .integer_resize = {0, 0.546, 0, 0.406},               // ±2%
    .integer_scaling = {0, 0.132, 0, 5.41},               // ±7%
    .integer_table = {0, 0.217, 0, 0},                    // ±1%
    .integer_transpose = {0, 0.0307, 0, 0},               // ±8%
    .interpolation = {0, 1.04, 0, 0},                     // ±3%
    .matmul = {0.0133, 0, 0.0359, 0.0921},                // ±6%
    .plain_conv = {0.0152, 0, 0.0816, 0.0818},            // ±19%
    .plain_pool = {0.0407, 0, 0, 0},                      // ±29%
    .pool = {0.0191, 0, 0, 0},                            // ±14%
    .quantize = {0, 0.191, 0, 0},                         // ±3%
    .reduction = {0, 0.0593, 0, 0},                       // ±5%
    .reorder = {0, 0.0816, 0, 0},                         // ±9%
    .resize = {0, 0.0496, 0, 0},                          // ±12%
    .silu = {0, 0.282, 0, 0},                             // ±2%
    .smooth = {0, 0.212, 0, 0},                           // ±1%
    .stem_conv = {0.014, 0, 0.0518, 0},                   // ±6%
    .transpose = {0, 0.0877, 0, 0},                       // ±18%
};

constexpr Rates kAvxVnni{
    .block = 8,
    .run = 3175,
    .call = 461,
    .integer_call = 691,
    .hard_swish = {0, 0.169, 0, 0},
    .arithmetic = {0, 0.101, 0, 0},                        // ±8%
    .blocked_conv = {0.0127, 0.00941, 0.0292, 0.66},       // ±16%
    .blocked_depthwise = {0.0251, 0, 0, 0},                // ±15%
    .conv_transpose = {0.0141, 0.0832, 0, 0},              // ±3%
    .copy = {0, 0.0465, 0, 0},                             // ±20%
    .costly = {0, 0.234, 0, 5.91},                         // ±4%
    .dequantize = {0, 0.0266, 0, 0},                       // ±32%
    .integer_add = {0, 0.0825, 0, 0},                      // ±2%
    .integer_average = {0, 0.022, 0, 0},                   // ±12%
    .integer_conv = {0.00365, 0.0664, 0, 0.417},           // ±12%
    .integer_depthwise = {0.0317, 0.147, 0, 0},            // ±15%
    .integer_gemm_conv = {0.00324, 0.209, 0.0262, 0.647},  // ±26%
    .integer_matmul = {0.00334, 0.124, 0.00546, 0.123},    // ±4%
    .integer_mul = {0, 0.164, 0, 0},                       // ±2%
    .integer_odd_depthwise = {0.0501, 0.184, 0, 0},        // ±26%
    .integer_pool = {0.00892, 0, 0, 5.39},                 // ±3%
    .integer_resize = {0, 0.548, 0, 0.426},                // ±2%
    .integer_scaling = {0, 0.132, 0, 5.57},                // ±7%
    .integer_table = {0, 0.218, 0, 0},                     // ±1%
    .integer_transpose = {0, 0.0323, 0, 0},                // ±8%
    .interpolation = {0, 1.05, 0, 0},                      // ±4%
    .matmul = {0.0134, 0, 0.0356, 0.102},                  // ±5%
    .plain_conv = {0.0152, 0, 0.0828, 0.082},              // ±20%
    .plain_pool = {0.0437, 0, 0, 0},                       // ±27%
    .pool = {0.0193, 0, 0, 0},                             // ±14%
    .quantize = {0, 0.193, 0, 0},                          // ±3%
    .reduction = {0, 0.0601, 0, 0},                        // ±6%
    .reorder = {0, 0.0801, 0, 0},                          // ±8%
    .resize = {0, 0.0497, 0, 0},                           // ±16%
    .silu = {0, 0.281, 0, 0},                              // ±2%
    .smooth = {0, 0.213, 0, 0},                            // ±0%
    .stem_conv = {0.0139, 0, 0.0548, 0},                   // ±6%
    .transpose = {0, 0.0872, 0, 0},                        // ±17%
};

constexpr Rates kAvx512{
    .block = 16,
    .run = 3185,
    .call = 451,
    .integer_call = 706,
    .hard_swish = {0, 0.173, 0, 0},
    .arithmetic = {0, 0.0998, 0, 0},                       // ±9%
    .blocked_conv = {0.00676, 0.00292, 0.0146, 0.408},     // ±13%
    .blocked_depthwise = {0.00847, 0.0412, 0, 0},          // ±15%
    .conv_transpose = {0.00732, 0.0766, 0, 0},             // ±3%
    .copy = {0, 0.0464, 0, 0},                             // ±20%
    .costly = {0, 0.147, 0, 6.58},                         // ±3%
    .dequantize = {0, 0.0271, 0, 0},                       // ±33%
    .integer_add = {0, 0.0831, 0, 0},                      // ±2%
    .integer_average = {0, 0.022, 0, 0},                   // ±11%
    .integer_conv = {0.00365, 0.0318, 0, 0.516},           // ±16%
    .integer_depthwise = {0.0224, 0.0819, 0, 0},           // ±21%
    .integer_gemm_conv = {0.00325, 0.217, 0.0246, 0.643},  // ±26%
    .integer_matmul = {0.00333, 0.126, 0.00556, 0.124},    // ±5%
    .integer_mul = {0, 0.165, 0, 0},                       // ±2%
    .integer_odd_depthwise = {0.0499, 0.187, 0, 0},        // ±25%
    .integer_pool = {0.00867, 0, 0, 5.54},                 // ±3%
    .integer_resize = {0, 0.55, 0, 0.395},                 // ±2%
    .integer_scaling = {0, 0.129, 0, 5.75},                // ±8%
    .integer_table = {0, 0.217, 0, 0},                     // ±1%
    .integer_transpose = {0, 0.0313, 0, 0},                // ±8%
    .interpolation = {0, 1.04, 0, 0},                      // ±4%
    .matmul = {0.0064, 0, 0.0264, 0.203},                  // ±8%
    .plain_conv = {0.00787, 0, 0.0814, 0.0837},            // ±22%
    .plain_pool = {0.0407, 0, 0, 0},                       // ±29%
    .pool = {0.0112, 0, 0, 0.0511},                        // ±13%
    .quantize = {0, 0.0454, 0, 0},                         // ±4%
    .reduction = {0, 0.0619, 0, 0},                        // ±7%
    .reorder = {0, 0.0647, 0, 0},                          // ±7%
    .resize = {0, 0.0465, 0, 0.0268},                      // ±10%
    .silu = {0, 0.126, 0, 0},                              // ±1%
    .smooth = {0, 0.213, 0, 0},                            // ±1%
    .stem_conv = {0.00583, 0.00041, 0.0821, 0},            // ±3%
    .transpose = {0, 0.0871, 0, 0},                        // ±16%
};

constexpr Rates kAvx512Vnni{
    .block = 16,
    .run = 3255,
    .call = 448,
    .integer_call = 699,
    .hard_swish = {0, 0.164, 0, 0},
    .arithmetic = {0, 0.0982, 0, 0},                       // ±10%
    .blocked_conv = {0.0069, 0, 0.0086, 0.462},            // ±9%
    .blocked_depthwise = {0.00867, 0.0403, 0, 0},          // ±15%
    .conv_transpose = {0.0072, 0.0836, 0, 0},              // ±3%
    .copy = {0, 0.0461, 0, 0},                             // ±20%
    .costly = {0, 0.147, 0, 6.6},                          // ±3%
    .dequantize = {0, 0.0255, 0, 0},                       // ±32%
    .integer_add = {0, 0.0822, 0, 0},                      // ±2%
    .integer_average = {0, 0.0221, 0, 0},                  // ±8%
    .integer_conv = {0.00184, 0.0263, 0, 0.709},           // ±12%
    .integer_depthwise = {0.0162, 0.0737, 0, 0},           // ±26%
    .integer_gemm_conv = {0.00168, 0.193, 0.0327, 0.645},  // ±25%
    .integer_matmul = {0.00156, 0.134, 0.00715, 0.13},     // ±7%
    .integer_mul = {0, 0.164, 0, 0},                       // ±2%
    .integer_odd_depthwise = {0.0498, 0.188, 0, 0},        // ±26%
    .integer_pool = {0.00882, 0, 0, 5.48},                 // ±2%
    .integer_resize = {0, 0.548, 0, 0.404},                // ±2%
    .integer_scaling = {0, 0.132, 0, 5.4},                 // ±7%
    .integer_table = {0, 0.217, 0, 0},                     // ±1%
    .integer_transpose = {0, 0.0299, 0, 0},                // ±9%
    .interpolation = {0, 1.05, 0, 0},                      // ±4%
    .matmul = {0.00644, 0, 0.0259, 0.182},                 // ±8%
    .plain_conv = {0.00789, 0, 0.0785, 0.086},             // ±22%
    .plain_pool = {0.0406, 0, 0, 0},                       // ±29%
    .pool = {0.0113, 0, 0, 0},                             // ±13%
    .quantize = {0, 0.0449, 0, 0},                         // ±3%
    .reduction = {0, 0.0555, 0, 0},                        // ±3%
    .reorder = {0, 0.0633, 0, 0},                          // ±8%
    .resize = {0, 0.0458, 0, 0.0285},                      // ±10%
    .silu = {0, 0.127, 0, 0},                              // ±1%
    .smooth = {0, 0.213, 0, 0},                            // ±1%
    .stem_conv = {0.00579, 0, 0.0829, 0},                  // ±2%
    .transpose = {0, 0.0875, 0, 0},                        // ±19%
};

}  // namespace

const Rates& rates_for(std::string_view isa) {
  if (isa == "avx512-vnni") return kAvx512Vnni;
  if (isa == "avx512bw") return kAvx512;
  return isa == "avx-vnni" || isa.starts_with("neon-") ? kAvxVnni : kAvx2;
}

}  // namespace qfuse::targets::onnxruntime
