#pragma once

#include "graph/ir.h"
#include "qfuse/session.h"

namespace qfuse {

/// The sample's tensors in the order of the graph's inputs, each with its batch axis.
/// Throws InputError with what was expected and what was found.
std::vector<Tensor> fit_sample(const ir::Graph& graph, const Sample& sample);

/// Tensors in the order of the graph's outputs, by name.
Sample name_outputs(const ir::Graph& graph, const std::vector<Tensor>& outputs);

/// Returns the number of samples, which is never 0. An error from `visit` gets the sample's name in front.
std::size_t for_each_sample(DataSource& data, std::string_view stage, const Progress& progress,
                            FunctionRef<void(const Sample&)> visit);

}  // namespace qfuse
