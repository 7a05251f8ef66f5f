#pragma once

/// For a plain loop that the compiler vectorizes. It is compiled for each width of vector, and the loader picks one.
/// No sum is reordered and no product fused, so all give the same bits. Clang takes it only on a function's first
/// declaration, so keep such functions out of headers.
#if defined(__x86_64__) && defined(__GLIBC__)
#define QFUSE_FOR_EACH_WIDTH __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define QFUSE_FOR_EACH_WIDTH
#endif
