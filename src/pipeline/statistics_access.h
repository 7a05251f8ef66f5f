#pragma once

#include "calibrate/statistics.h"
#include "qfuse/statistics.h"

namespace qfuse {

struct Statistics::Contents {
  /// One call of collect_statistics() on a part of the data.
  struct Part {
    Shard shard;
    std::uint64_t digest = 0;  // of what it saw, which tells the same shard of two data sets apart

    auto operator<=>(const Part&) const = default;
  };

  std::string name;         // for messages
  std::string fingerprint;  // of the float model
  std::size_t samples = 0;
  std::vector<Part> parts;  // sorted
  /// A tensor that no run computed has no entry.
  std::map<std::string, calibrate::Statistics> tensors;
};

/// The library's own way into Statistics.
struct StatisticsAccess {
  using Contents = Statistics::Contents;

  static const Contents& contents(const Statistics& statistics) { return *statistics.contents_; }
  static Statistics wrap(Contents contents) { return Statistics(std::make_shared<Contents>(std::move(contents))); }
};

/// A hash of all that a file would hold.
std::uint64_t digest_of(const StatisticsAccess::Contents& contents);

}  // namespace qfuse
