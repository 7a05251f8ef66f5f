// One float run as the backward pass needs it, and one node's view of that pass.
#pragma once

#include <cmath>
#include <limits>

#include "calibrate/spool.h"
#include "calibrate/watcher.h"

namespace qfuse::calibrate {

struct TapeEntry {
  Shape shape;
  Tensor values;  // left out where no rule reads them, and until one does
  std::optional<Spool::Handle> stored;
};

using Tape = std::unordered_map<const ir::Value*, TapeEntry>;

/// What the rules keep from one sample to the next.
class GradientTools {
 public:
  explicit GradientTools(const Engine& engine)
      : resources_{.kernels = kernels::Context(kernels::find_isa(engine.isa), engine.threads),
                   .transforms_floats = engine.transforms_floats} {}

  const kernels::Context& kernels() const { return resources_.kernels; }

  /// Its elements are not set.
  Tensor take(ElementType type, Shape shape) { return resources_.pool.take(type, std::move(shape)); }
  Tensor floats(Shape shape) { return take(ElementType::float32, std::move(shape)); }
  Tensor zeros(Shape shape);

  /// The node's own op on other inputs.
  std::vector<Tensor> run(const ir::Node& node, std::span<const Tensor* const> inputs);

  /// An op of two inputs that a rule needs. The second is `constant`, if that has a type.
  struct OtherOp {
    std::string op;
    ir::Attributes attributes;
    Tensor constant;
  };

  /// `make` is called again only when `owner` asks with another `key`.
  Tensor run_other(const ir::Node& owner, const Shape& key, FunctionRef<OtherOp()> make, const Tensor& first,
                   const Tensor* second = nullptr);

 private:
  struct Other {
    Shape key;
    ir::Model model;
    runtime::Operator run;
  };

  runtime::Resources resources_;
  std::unordered_map<const ir::Node*, runtime::Operator> operators_;
  std::unordered_map<const ir::Node*, Other> others_;
};

/// The gradients of a node's outputs, to be turned into those of its inputs.
struct BackStep {
  const ir::Node& node;
  const Tape& tape;
  GradientTools& tools;
  std::span<const Tensor> gradients;  // one per output, and without a type for an output that has none
  FunctionRef<bool(const ir::Value*)> wants;
  /// Adds to a value's gradient. The tensor is not changed afterwards.
  FunctionRef<void(const ir::Value*, const Tensor&)> give;

  const Tensor& gradient() const { return gradients[0]; }
  const Shape& shape_of(const ir::Value* value) const {
    return value->constant() ? value->constant()->shape() : tape.at(value).shape;
  }
  const Tensor& values_of(const ir::Value* value) const {
    return value->constant() ? *value->constant() : tape.at(value).values;
  }
  /// Sums a gradient over the axes along which the value was broadcast, and gives it.
  void give_summed(const ir::Value* value, const Tensor& broadcast) const;
  /// The node's inputs as they were in the run. Null for one that is left out.
  std::vector<const Tensor*> inputs() const;
};

}  // namespace qfuse::calibrate
