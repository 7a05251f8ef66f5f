// Turns a product's sums into its output, for every way of computing them.
#pragma once

#include "kernels/conv.h"

namespace qfuse::kernels {

inline constexpr std::ptrdiff_t kSumsRowBytes = std::ptrdiff_t{kSumsStride} * 4;

/// Some windows by the channels of a panel.
struct Region {
  std::int64_t first_window;
  int rows;
  std::int64_t first_channel;
  int columns;
};

class Results {
 public:
  Results(Context& context, std::int64_t channels, const FloatEpilogue& epilogue, float* output);

  /// The tiles multiply the stored bytes, so `zero_point`, that of the input as uint8, is taken off in advance.
  Results(Context& context, const IntegerFilter& filter, std::uint32_t zero_point, const IntegerEpilogue& epilogue,
          std::byte* output);

  /// What the sums start from, in four bytes for each channel from this one on.
  const std::byte* initial(std::int64_t channel) const {
    return reinterpret_cast<const std::byte*>(&initial_[channel]);
  }

  /// Runs the block that completes a region's sums, and writes the results, from the tile's registers if it can.
  void multiply_and_write(const TileKernel& kernel, TileBlock& block, const Region& region) const;

  void write(const std::byte* sums, const Region& region) const;

  /// The same for a block of a depthwise filter, which may leave its results in `sums` on their way.
  void convolve_and_write(DepthwiseBlock& block, std::byte* sums, const Region& region) const;

 private:
  std::byte* address_of(const Region& region) const {
    return output_.values + region.first_window * output_.stride + region.first_channel * element_size_;
  }

  const VectorKernels& microkernels_;
  std::int32_t* initial_;  // these three lie in the context's scratch memory
  float *multipliers_ = nullptr, *bias_ = nullptr;
  std::span<const Link> chain_;
  TileOutput output_;
  std::int64_t element_size_ = 4;
  bool keeps_sums_ = false;
  bool suits_tiles_ = true;
};

}  // namespace qfuse::kernels
