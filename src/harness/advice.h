#pragma once

#include "harness/layers.h"
#include "qfuse/compare.h"

namespace qfuse::harness {

/// One source of error, and the options that would remove it.
struct Remedy {
  double noise;  // at the outputs, as metrics::noise_ratio() gives it
  std::vector<std::string> relax;
  std::vector<std::string> exclude;
};

/// For the layer's weights and for its rounding, where it has them.
std::vector<Remedy> remedies_for(const Layer& layer, const Links& links, const LayerError& error);

/// Takes the worst until half of the damage is gone, and what is left is under the usual bar, or the list gets long.
Advice advise(std::vector<Remedy> remedies);

/// The word as a POSIX shell must be given it.
std::string shell_quoted(std::string_view word);

}  // namespace qfuse::harness
