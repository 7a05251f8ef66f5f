// Equalizes the float model's channels, and takes that back where a region ends up in float.
#pragma once

#include "pipeline/precedent.h"
#include "pipeline/speed.h"
#include "pipeline/steps.h"

namespace qfuse::pipeline {

class Equalization {
 public:
  Equalization(FloatModel& source, const Settings& settings, Survey& survey, SpeedModel& speed)
      : source_(source), settings_(settings), survey_(survey), speed_(speed) {}

  /// Rescales the channels of the model, and measures the sensitivities of the result. The draft's placement and
  /// equalizer are spent afterwards.
  void apply(const Draft& draft, Recipe& recipe, Precedent& precedent);

  /// A region that is no longer rounded anywhere needs no equalization, and its new nodes only cost time. Returns
  /// whether there were such nodes; the recipe's numbers then no longer fit the model.
  bool drop_idle_regions(Recipe& recipe);

 private:
  /// Takes the idle regions out of the recipe, and returns them.
  std::vector<calibrate::ScaledValue> take_idle_regions(Recipe& recipe) const;
  void rescale(Recipe& recipe);
  void note_changes(calibrate::Rescaled changes);

  FloatModel& source_;
  const Settings& settings_;
  Survey& survey_;
  SpeedModel& speed_;
  std::optional<ir::Model> plain_;  // before any equalization, if that added nodes whose time counts
  calibrate::Rescaled rescaled_;
  std::map<std::string, std::vector<float>> extremes_;  // of the scaled values' channels
};

}  // namespace qfuse::pipeline
