#pragma once

#include "runtime/operator.h"

namespace qfuse::runtime {

/// Tables of cosines and sines, with a row for each position.
class Angles {
 public:
  /// Throws InputError unless those inputs suit heads of that size.
  Angles(const Call& call, std::size_t cosines, std::size_t sines, std::int64_t head_size, bool is_interleaved);

  /// Throws InputError for a position that the tables lack.
  void expect(std::int64_t position) const;

  /// Turns pairs of a head's first numbers, and copies the rest.
  void rotate(const float* head, std::int64_t position, float* output) const;

 private:
  const float *cosines_, *sines_;
  std::int64_t positions_, pairs_, head_size_;
  bool is_interleaved_;
};

}  // namespace qfuse::runtime
