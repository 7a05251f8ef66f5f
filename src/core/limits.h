// What qfuse refuses as too large, well above real use. docs/models.md lists the same values.
#pragma once

#include <cstdint>

namespace qfuse {

struct InputLimits {
  std::int64_t graph_nesting = 24;  // protobuf itself stops at about 32
  std::int64_t function_nesting = 64;
  std::int64_t inlined_nodes = std::int64_t{1} << 20;
  std::int64_t tensor_rank = 64;
  std::int64_t tensor_elements = std::int64_t{1} << 36;
  std::int64_t tensor_bytes = std::int64_t{64} << 30;
  /// Of one Loop or Scan together with all that run inside it.
  std::int64_t loop_trips = std::int64_t{1} << 22;
  std::int64_t sequence_items = std::int64_t{1} << 20;
  std::int64_t picture_pixels = std::int64_t{1} << 28;
  std::int64_t jpeg_scans = 500;
  std::int64_t archive_entries = 10'000;
  /// An archive may expand to `archive_bytes`, or to `archive_ratio` times its size if that is more.
  std::int64_t archive_bytes = std::int64_t{1} << 30;
  std::int64_t archive_ratio = 200;
};

/// Only tests change them, and only while no job runs: the fuzzers lower them so that a lawful input is quick.
inline constinit InputLimits input_limits;

}  // namespace qfuse
