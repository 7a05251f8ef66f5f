// The main job's entrances. Each comes to a recipe, from which the model is then built in one way.
// The settings have been checked.
#pragma once

#include "pipeline/plan_access.h"
#include "pipeline/precedent.h"
#include "pipeline/statistics_access.h"

namespace qfuse::pipeline {

/// What it decides is added to `precedent`, if there is one.
QuantizeResult quantize_with_data(const Model& model, const Settings& settings, DataSource& data,
                                  Precedent* precedent = nullptr);

/// Empty unless the precedent has decided every layer, and none of them needs a range.
std::optional<QuantizeResult> quantize_like(const Model& model, const Settings& settings, const Precedent& precedent);

QuantizeResult quantize_without_data(const Model& model, const Settings& settings);

/// In bytes, with about 4 bits for each weight. Graphs that share a size get it in proportion to this.
double size_at_4_bits(const Model& model, const Settings& settings);

QuantizeResult quantize_from_statistics(const Model& model, Settings settings,
                                        const StatisticsAccess::Contents& statistics);

QuantizeResult quantize_from_plan(const Model& model, Settings settings, const PlanAccess::Contents& plan);

}  // namespace qfuse::pipeline
