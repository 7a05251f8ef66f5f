// From the mode and the user's rules to a choice for each node.
#pragma once

#include "pipeline/float_model.h"

namespace qfuse::pipeline {

bool picks_a_node(const ir::Graph& graph, const NodeSelector& selector);

/// Throws InputError for a rule that picks no node, or asks what a node cannot do.
qdq::Choices initial_choices(const FloatModel& source, const Settings& settings);

/// Gives the nodes that no sample reached the form that they would have in a job without data.
void choose_without_data(const ir::Graph& graph, FunctionRef<bool(const ir::Node&)> is_unseen, const Settings& settings,
                         qdq::Choices& choices);

/// Throws InputError unless each choice is for a node of the graph, which can run that way.
void check_choices(const ir::Graph& graph, const qdq::Choices& choices, const Settings& settings);

/// The parameters for Settings::tensors. Throws InputError for a name that is not a quantized activation's.
std::map<std::string, Range> given_ranges(const ir::Model& model, const qdq::Placement& placement,
                                          const Settings& settings, std::vector<std::string>& warnings);

}  // namespace qfuse::pipeline
