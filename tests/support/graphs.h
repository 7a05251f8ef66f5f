#pragma once

#include <map>

#include "ir/rewrite.h"
#include "qfuse/data.h"

namespace qfuse::testing {

/// A graph in ONNX's text syntax. Each input named in `weights` becomes a constant of seeded random values.
ir::Model parse_graph(const std::string& graph, const std::vector<std::string>& weights = {}, int opset = 18);

ir::Model rewritten(const ir::Model& model, std::initializer_list<ir::Rule> rules);

/// The ops in order, subgraphs included, as in "Conv Relu".
std::string ops_of(const ir::Model& model);

const ir::Node& first_node(const ir::Model& model, std::string_view op);

/// The reason that the rule gives for leaving the model alone; empty if it gives none, or changes anything.
std::string refusal(const ir::Model& model, ir::Rule rule);

/// Seeded; a free dimension is 2.
Sample random_sample(const ir::Model& model, std::uint64_t seed = 1);

/// Evaluates node by node, with none of the executor's rewrites.
Sample run_literally(const ir::Model& model, const Sample& inputs);

Sample run_executor(const ir::Model& model, const Sample& inputs, const std::string& isa = "auto", int threads = 1);

/// The greatest difference over all outputs. Infinite if names or shapes differ.
double distance(const Sample& left, const Sample& right);

/// distance() between the two models, each run literally on one random sample.
double distance(const ir::Model& left, const ir::Model& right);

/// A copy, as the executor would run it.
ir::Model lowered(const ir::Model& model);

}  // namespace qfuse::testing
