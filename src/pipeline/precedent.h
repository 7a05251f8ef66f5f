// What a job decided for its weights, by their contents. The branches of a merged decoder, and the graphs of a folder,
// hold the same weights under other names. Those that follow a precedent need no data, and come to the same integers.
#pragma once

#include "pipeline/survey.h"

namespace qfuse::pipeline {

/// A hash of a layer's weight and bias.
std::size_t content_of(const qdq::Layer& layer);

struct Precedent {
  /// What is done to an input that has a scale for each token.
  struct Input {
    std::vector<float> scales;  // empty for none
    bool is_worth_a_node = false;
    bool is_rotated = false;
  };

  struct Layer {
    qdq::NodeChoice choice;
    std::optional<qdq::LayerPlan> plan;
  };

  std::unordered_map<std::size_t, Input> inputs;  // by each reader's contents before equalization
  std::unordered_map<std::size_t, Layer> layers;  // by their contents after it
  std::unordered_map<std::size_t, std::vector<formats::BlockPart>> tables;
  std::set<std::size_t> fitted_samples;  // their indexes in the data
};

/// Notes the tables, the layers of an equalized model that the samples reached, and the samples that were fitted to.
void note_decisions(const FloatModel& source, const Settings& settings, const Survey& survey, const Recipe& recipe,
                    Precedent& precedent);

/// Gives the layers and tables what their twins have, unless a rule has set something else. False if a layer has no
/// twin, or needs ranges.
bool follow_layers(const FloatModel& source, const Precedent& precedent, Recipe& recipe);

}  // namespace qfuse::pipeline
