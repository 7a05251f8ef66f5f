// What the checks of the targets fill in.
#pragma once

#include "qfuse/inspect.h"
#include "targets/target.h"

namespace qfuse::targets {

enum class Cure {
  convert,     // the same numbers in another layout will do
  quantize,    // it takes new calibration
  fix_shapes,  // the same, with static shapes
  export_again,
  none,
};

/// Reasons hold nothing that is particular to one node, so that findings group well.
struct Problem {
  Fault fault;
  std::string reason;
  Cure cure = Cure::quantize;
  bool is_meant = false;  // the file asks for it, so it is counted but is no finding
};

/// Empty if all is well.
using Verdict = std::optional<Problem>;

inline Problem refused(std::string reason, Cure cure = Cure::quantize) {
  return {Fault::refused, std::move(reason), cure};
}

inline Problem in_float(std::string reason, Cure cure = Cure::quantize) {
  return {Fault::in_float, std::move(reason), cure};
}

/// On a node that stands for a merger of several: the op that the file has under that name.
inline constexpr char kStoredOp[] = "stored_op";

class Report {
 public:
  explicit Report(const TargetSpec& spec) : spec_(spec), audit_{.target = spec.target} {}

  const TargetSpec& spec() const { return spec_; }

  void add(std::string name, std::string op, const Problem& problem);

  /// Judges each node, those of subgraphs too, and counts the main graph's layers.
  void judge_nodes(const ir::Graph& graph, Verdict (*judge)(const ir::Node&));

  Audit finish() &&;

 private:
  const TargetSpec& spec_;
  Audit audit_;
};

}  // namespace qfuse::targets
