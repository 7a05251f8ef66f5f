// Grouping samples for a model whose batch size is fixed. Samples here have been through match_inputs.
#pragma once

#include "ir/ir.h"
#include "qfuse/data.h"

namespace qfuse::data {

/// How many samples like this one the model takes at once. 1 for a sample that fits as it is, or in no way.
std::size_t batch_size_for(const ir::Graph& graph, const Sample& sample);

/// Repeats the samples, in turn, where they are fewer than `batch.size`.
Sample join_batch(const ir::Graph& graph, const std::vector<Sample>& samples, const Batch& batch);

/// The outputs of each sample in the batch, as a batch size of 1 would give them. Without a batch, just `outputs`.
std::vector<Sample> split_batch(const Sample& outputs, const std::optional<Batch>& batch);

}  // namespace qfuse::data
