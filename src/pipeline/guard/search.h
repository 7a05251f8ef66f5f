// Searches for the fewest remedies with which a model holds its bar.
#pragma once

#include "pipeline/guard/remedies.h"

namespace qfuse::pipeline {

/// The SQNR that is expected after the first `count` remedies.
double estimated_db(const Remedies& remedies, std::size_t count);

/// Of the first `count` remedies together.
double overhead_of(const Remedies& remedies, std::size_t count);

/// Of the first remedies that are expected to gain that much. Infinite if all of them gain less.
double overhead_for(const Remedies& remedies, double gain_db);

/// How many of the remedies are worth their small cost although nothing was measured yet. Together they add at most
/// the share `most_time`.
std::size_t count_worthwhile(const Remedies& remedies, double comfortable_db, double most_time);

/// `measure(n)` builds the model with the first n remedies, and returns by how many dB it is above the bar; `margin` is
/// that for none. Estimates say where to try, and measurements correct them. Returns the best n that was measured.
/// Only a result that is far above the bar at a notable cost earns more than `most_trials`. An empty measurement ends
/// the search.
std::size_t search_remedies(const Remedies& remedies, double margin, int most_trials,
                            FunctionRef<std::optional<double>(std::size_t)> measure);

/// Lists the nodes of the first `count` remedies. They share `gain_db` as the estimates say, or else get those.
void list_relaxed(const Remedies& remedies, std::size_t count, std::optional<double> gain_db,
                  std::vector<RelaxedNode>& nodes);

}  // namespace qfuse::pipeline
