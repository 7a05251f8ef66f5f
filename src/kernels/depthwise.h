// Depthwise convolution of planes on integers, several taps to an instruction.
//
// The integer instructions add up neighbouring bytes or words, where a channels-last image has different channels. So
// a few lines of the image are first interleaved into a bundle, in which neighbours are the same channel, one line
// apart. A bundle starts every `pitch` lines. A window that starts between two takes weights that are moved down by
// that many lines, its phase.
#pragma once

#include "kernels/results.h"

namespace qfuse::kernels {

struct BundledFilter {
  BundleKernels microkernels;
  std::int64_t pitch;
  std::vector<PackedFilter::Panel> panels;  // a panel's weights are [phase][bundle][column of the kernel][channel]
  std::vector<std::int64_t> first_steps;    // of each phase, and their end. A phase that never occurs has no steps
  std::shared_ptr<std::byte> weights;
};

/// Null unless the filter is depthwise, and the window, the weights and the instruction set suit.
std::shared_ptr<const BundledFilter> pack_bundled(const Isa& isa, const FilterShape& shape, const ByteWeights& weights,
                                                  const Window& window);

void convolve_bundled(Context& context, const Window& window, const PaddedImage::Source& source,
                      const BundledFilter& filter, const Results& results);

}  // namespace qfuse::kernels
