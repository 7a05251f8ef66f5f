#include "metrics/output_errors.h"

#include "metrics/parts.h"

namespace qfuse::metrics {

OutputErrors::OutputErrors(const ir::Graph& reference) {
  for (const ir::Value* output : reference.outputs()) outputs_.emplace_back(output, ErrorAccumulator{});
}

void OutputErrors::add(const Sample& reference, const Sample& actual) {
  for (auto& [output, error] : outputs_) {
    const std::string& name = output->name();
    try {
      error.add(reference.at(name), actual.at(name));
    } catch (...) {
      rethrow_in(text("output \"{}\"", name));
    }
  }
}

std::vector<OutputError> OutputErrors::results() const {
  std::vector<OutputError> results;
  results.reserve(outputs_.size());
  for (const auto& [output, error] : outputs_) {
    const bool has_classes = may_hold_class_scores(*output, static_cast<std::int64_t>(error.row_length()));
    results.push_back({output->name(), error.sqnr_db(), error.cosine(),
                       has_classes ? error.top1_agreement() : std::nullopt, error.skipped(), error.max_error()});
  }
  return results;
}

}  // namespace qfuse::metrics
