// Fixes the free dimensions of a model's inputs, and with them those of every tensor that follows from them.
#pragma once

#include "ir/ir.h"

namespace qfuse::prepare {

using InputShapes = std::map<std::string, Shape>;

/// `given`, by the names of the graph's inputs: an empty name stands for the only input. Throws InputError for an
/// unknown name, or a shape that the input does not take.
InputShapes checked_shapes(const ir::Graph& graph, const InputShapes& given);

/// The first input with a free dimension that `shapes` does not name, or null.
const ir::Value* free_input(const ir::Graph& graph, const InputShapes& shapes);

/// Also folds the arithmetic on shapes, and the Ifs that they decide. Returns a warning for each If on data that lost a
/// branch because that cannot run on these shapes.
std::vector<std::string> fix_shapes(ir::Model& model, const InputShapes& shapes);

}  // namespace qfuse::prepare
