#include "json.h"
#include "results.h"

namespace qfuse::cli {
namespace {

Json decibels_or_null(std::optional<double> value) { return value ? decibels(*value) : Json(nullptr); }

Json model_json(const ModelCost& model, std::optional<double> top1, std::optional<double> perplexity) {
  return {{"path", model.name},
          {"top1", or_null(top1)},
          {"perplexity", or_null(perplexity)},
          {"bytes", model.bytes},
          {"min_ms", model.milliseconds}};
}

Json change_json(const AccuracyChange& change) {
  return {{"points", change.points},
          {"low", change.low},
          {"high", change.high},
          {"lost", change.lost},
          {"gained", change.gained}};
}

Json sample_json(const SampleError& sample) {
  return {{"name", sample.name}, {"index", sample.index}, {"sqnr_db", decibels(sample.sqnr_db)}};
}

Json range_json(const TensorRange& range) {
  return {{"min", range.min}, {"max", range.max}, {"clipped_percent", range.clipped_percent}};
}

Json layer_json(const LayerError& layer) {
  return {{"name", layer.name},
          {"op", layer.op},
          {"tensor", layer.tensor},
          {"quantized_tensor", layer.quantized_tensor.empty() ? Json(nullptr) : Json(layer.quantized_tensor)},
          {"rank", layer.rank},
          {"damage_percent", layer.damage_percent},
          {"alone_sqnr_db", decibels(layer.alone_sqnr_db)},
          {"weights_alone_sqnr_db", decibels_or_null(layer.weights_alone_sqnr_db)},
          {"rounding_alone_sqnr_db", decibels_or_null(layer.rounding_alone_sqnr_db)},
          {"local_sqnr_db", decibels(layer.local_sqnr_db)},
          {"accumulated_sqnr_db", decibels(layer.accumulated_sqnr_db)},
          {"weight_sqnr_db", decibels_or_null(layer.weight_sqnr_db)},
          {"range", layer.range ? range_json(*layer.range) : Json(nullptr)},
          {"repeats", layer.repeats},
          {"rescaled", layer.rescaled},
          {"min_ms", or_null(layer.milliseconds)}};
}

Json advice_json(const Advice& advice) {
  return {{"options", advice.options},
          {"relax", advice.relax},
          {"exclude", advice.exclude},
          {"damage_percent", advice.damage_percent}};
}

Json saturation_json(const Saturation& saturation) {
  if (!saturation.checked) return nullptr;
  return {{"products_at_risk", saturation.products_at_risk},
          {"saturated_products", saturation.saturated_products},
          {"samples", saturation.samples},
          {"sqnr_db", decibels_or_null(saturation.sqnr_db)},
          {"exact_sqnr_db", decibels_or_null(saturation.exact_sqnr_db)}};
}

}  // namespace

Json reference_json(const Comparison& comparison) {
  return model_json(comparison.reference, comparison.reference_top1, comparison.reference_perplexity);
}

Json judgement_json(const Judgement& judgement) {
  const Comparison& found = judgement.comparison;
  Json json = model_json(found.candidate, found.candidate_top1, found.candidate_perplexity);
  json.update(Json{{"verdict", verdict(found)},
                   {"passed", judgement.shortfalls.empty()},
                   {"shortfalls", judgement.shortfalls},
                   {"warnings", found.warnings},
                   {"top1_change", found.top1_change ? change_json(*found.top1_change) : Json(nullptr)},
                   {"outputs", array_of(found.outputs, output_json)},
                   {"worst_samples", array_of(found.worst_samples, sample_json)},
                   {"saturation", saturation_json(found.saturation)},
                   {"advice", advice_json(found.advice)},
                   {"layer_samples", found.layer_samples},
                   {"damage_samples", found.damage_samples},
                   {"worst_damage_samples", found.worst_damage_samples},
                   {"layers", array_of(found.layers, layer_json)}});
  return json;
}

std::string as_json(const CompareOutcome& outcome) {
  const Comparison& first = outcome.candidates.at(0).comparison;
  return document({{"samples", first.samples},
                   {"isa", first.isa},
                   {"threads", first.threads},
                   {"reference", reference_json(first)},
                   {"candidates", array_of(outcome.candidates, judgement_json)}});
}

}  // namespace qfuse::cli
