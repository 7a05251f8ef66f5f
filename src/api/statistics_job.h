// The main job for one who has statistics, and no data.
#pragma once

#include "api/job/calibrated_job.h"
#include "qfuse/statistics.h"

namespace qfuse {

/// Throws InputError for another model's statistics, and for options that statistics cannot serve.
void check(const Statistics& statistics, const Model& model, const job::Settings& settings);

job::Outcome statistics_job(const job::FloatModel& source, const Statistics& statistics, const job::Settings& settings);

bool is_in_main_graph(const ir::Value& value, const ir::Graph& main);

}  // namespace qfuse
