// Carries out an equalization. Its description needs nothing but the model, so a plan can store it.
#pragma once

#include <map>
#include <set>

#include "ir/ir.h"

namespace qfuse::calibrate {

/// Channel c of a value becomes (x - shifts[c]) / scales[c].
struct ScaledValue {
  std::string name;
  std::size_t trailing_axes = 0;
  std::vector<float> scales;
  std::vector<float> shifts;  // empty for none
  bool native = true;         // see MappedValue
  bool needs_new_node = false;
  std::set<std::string> absorbers;  // names of nodes
  std::size_t region = 0;           // those of one region are equalized together or not at all
};

struct Rescaled {
  std::set<std::string> values;                     // changed or new
  std::map<std::string, std::string> scaled_forms;  // by the name of a ScaledValue
  std::vector<std::string> new_nodes;
  std::map<std::string, std::string> origins;  // of each new value, the one that it is a form of
};

/// Where a value needs a new node, its true form keeps its name. Throws InputError if the description does not fit.
Rescaled rescale(ir::Model& model, std::span<const ScaledValue> values);

}  // namespace qfuse::calibrate
