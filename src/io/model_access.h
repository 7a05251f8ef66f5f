#pragma once

#include "ir/ir.h"
#include "qfuse/model.h"

namespace qfuse {

struct Model::Contents {
  ir::Model model;                       // in an opset that the executor knows
  std::string name;                      // for messages
  std::optional<ir::Model> stored_form;  // what is saved, if that has an older opset or narrower constants
};

/// The library's own way into a Model.
struct ModelAccess {
  static const ir::Model& ir(const Model& model) { return model.contents_->model; }
  /// What its file holds.
  static const ir::Model& stored(const Model& model) {
    return model.contents_->stored_form ? *model.contents_->stored_form : model.contents_->model;
  }
  static const std::string& name(const Model& model) { return model.contents_->name; }
  static Model wrap(ir::Model model, std::string name, std::optional<ir::Model> stored_form = {}) {
    return Model(
        std::make_shared<Model::Contents>(Model::Contents{std::move(model), std::move(name), std::move(stored_form)}));
  }
};

/// For steps whose errors are the model's, and not the data's.
template <class Step>
auto on_model(const Model& model, Step step) {
  try {
    return step();
  } catch (...) {
    rethrow_in(ModelAccess::name(model));
  }
}

}  // namespace qfuse
