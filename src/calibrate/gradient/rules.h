// How each op turns the gradients of its outputs into those of its inputs. Only the gradients' sizes are used, to
// weigh one error against another, so a rule may approximate, and an op without one gets a stand-in.
#pragma once

#include "calibrate/gradient/tape.h"

namespace qfuse::calibrate {

struct GradientRule {
  void (*pull_back)(const BackStep&);
  /// Otherwise it reads only the shapes of its float inputs.
  bool reads_values = true;
};

GradientRule rule_for(const ir::Node& node);

/// The stand-in: noise of the size at which the node passes a relative error on unchanged.
void pass_relative_error(const BackStep& step);

// product_rules.cpp
void pull_conv(const BackStep& step);
void pull_conv_transpose(const BackStep& step);
void pull_matrix_product(const BackStep& step);

// movement_rules.cpp
void pull_reshape(const BackStep& step);
void pull_transpose(const BackStep& step);
void pull_selection(const BackStep& step);
void pull_resize(const BackStep& step);
void pull_pool(const BackStep& step);
void pull_reduction(const BackStep& step);

// arithmetic_rules.cpp
void pull_sum(const BackStep& step);
void pull_mul(const BackStep& step);
void pull_relu(const BackStep& step);
void pull_elementwise(const BackStep& step);
void pull_softmax(const BackStep& step);
void pull_layer_norm(const BackStep& step);

}  // namespace qfuse::calibrate
