#include "references.h"

namespace qfuse::kernels {

#ifdef __x86_64__
// Twelve independent sums in registers 0 to 11, from operands in 12 and 13, with ones in 14 and a temporary in 15.
#define QFUSE_LOOP(step)                                                                                               \
  [] {                                                                                                                 \
    int rounds = kRounds;                                                                                              \
    asm volatile("1:\n.irp sum,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n.endr\ndec %0\njnz 1b\nvzeroupper"                 \
                 : "+r"(rounds)::"cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm15");                                                                         \
  }
#define QFUSE_FUSED(r) "vpdpbusd %%" r "12, %%" r "13, %%" r "\\sum"
#define QFUSE_PAIRS(r)                                                              \
  "vpmaddubsw %%" r "12, %%" r "13, %%" r "15\nvpmaddwd %%" r "14, %%" r "15, %%" r \
  "15\n"                                                                            \
  "vpaddd %%" r "15, %%" r "\\sum, %%" r "\\sum"
#endif

Workload register_loop([[maybe_unused]] std::string_view isa) {
#ifdef __x86_64__
  constexpr int kRounds = 20000;
  constexpr std::int64_t kSteps = std::int64_t{12} * kRounds;
  if (isa == "avx2") return {QFUSE_LOOP(QFUSE_PAIRS("ymm")), kSteps * 32};
  if (isa == "avx-vnni") return {QFUSE_LOOP("%{vex%} " QFUSE_FUSED("ymm")), kSteps * 32};
  if (isa == "avx512bw") return {QFUSE_LOOP(QFUSE_PAIRS("zmm")), kSteps * 64};
  if (isa == "avx512-vnni") return {QFUSE_LOOP(QFUSE_FUSED("zmm")), kSteps * 64};
#endif
  return {};
}

}  // namespace qfuse::kernels
