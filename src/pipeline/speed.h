// What the target's timings say of a job's choices. Nothing is timed while a job runs, so it can be repeated.
#pragma once

#include <optional>

#include "pipeline/float_model.h"
#include "pipeline/settings.h"
#include "pipeline/survey.h"

namespace qfuse::pipeline {

class SpeedModel {
 public:
  /// It follows the changes that are made to `source`.
  SpeedModel(const FloatModel& source, const Settings& settings, const Survey& survey);

  /// For values that were added since: by their names, the values whose shapes they have.
  void add_values(const std::map<std::string, std::string>& origins);

  /// A mean over the kinds of CPU that a file should suit. Empty where timings do not choose.
  std::optional<targets::Timing> timing() const;

  /// Relaxes the regions that are slower on integers, and more if the model would still be slower than float on some
  /// kind of CPU. If what is left gains next to nothing, it goes too. Returns whether any node was relaxed.
  bool relax_slower_regions(qdq::Choices& choices) const;

  /// The float model's time over the quantized one's, on a CPU like the one that the job runs on.
  std::optional<double> speedup(const qdq::Choices& choices) const;

 private:
  targets::Timing timing_on(std::string_view isa) const;

  const FloatModel& source_;
  const Settings& settings_;
  targets::Extents extents_;
};

}  // namespace qfuse::pipeline
