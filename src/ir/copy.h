// Copying graphs within and between models. Copies share their constants' elements.
#pragma once

#include "ir/ir.h"

namespace qfuse::ir {

/// Fills the empty graph `to` of `model`. Values keep their names where those are free; `stand_ins` replaces some.
void copy_graph(const Graph& from, Model& model, const Graph& to,
                std::unordered_map<const Value*, const Value*> stand_ins = {});

/// Puts the nodes of `body` before `call`. They read `inputs`, and take over `outputs`.
void inline_graph(const Graph& body, Model& model, const Node& call, const Values& inputs, const Values& outputs);

/// The values, other than constants, that a subgraph reads from the graphs around it, in order of first use.
Values captured_values(const Graph& subgraph);

}  // namespace qfuse::ir
