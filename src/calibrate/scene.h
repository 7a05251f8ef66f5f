#pragma once

#include <cstddef>

namespace qfuse::calibrate {

/// Samples that are nearly equal tell no more about other data than one of them does.
struct Scene {
  std::size_t index = 0;
  bool is_new = true;  // with this sample
};

}  // namespace qfuse::calibrate
