#pragma once

#include "ir/ir.h"
#include "qfuse/session.h"

namespace qfuse::data {

/// The sample's tensors in the order of the graph's inputs, each with its batch axis and its input's element type.
/// A decoder's past, where the sample lacks it, is empty.
/// Throws InputError with what was expected and what was found.
std::vector<Tensor> fit_sample(const ir::Graph& graph, const Sample& sample);

/// The first half of fit_sample: each tensor gets its input's name and element type, and keeps its shape.
Sample match_inputs(const ir::Graph& graph, const Sample& sample, const Note& note = {});

/// Leaves out the arrays that no input takes, provided that every input has one.
Sample without_surplus(const ir::Graph& graph, Sample sample, const Note& note);

/// `shape` with its batch axis, if the input takes that.
std::optional<Shape> fitted_shape(const ir::ValueType& input, Shape shape);

/// As in "[N, 3, ?, ?]".
std::string dims_text(const std::vector<ir::Dim>& dims);

/// Tensors in the order of the graph's outputs, by name.
Sample name_outputs(const ir::Graph& graph, const std::vector<Tensor>& outputs);

/// Returns the number of samples, which is never 0. An error from `visit` gets the sample's name in front.
std::size_t for_each_sample(DataSource& data, std::string_view stage, const Progress& progress,
                            FunctionRef<void(const Sample&)> visit);

}  // namespace qfuse::data
