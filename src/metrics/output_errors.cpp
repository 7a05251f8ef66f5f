#include "metrics/output_errors.h"

namespace qfuse::metrics {

OutputErrors::OutputErrors(const ir::Graph& reference) {
  for (const ir::Value* output : reference.outputs()) outputs_.emplace_back(output->name(), ErrorAccumulator{});
}

void OutputErrors::add(const Sample& reference, const Sample& actual) {
  for (auto& [name, error] : outputs_) {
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
  for (const auto& [name, error] : outputs_) {
    results.push_back(
        {name, error.sqnr_db(), error.cosine(), error.top1_agreement(), error.skipped(), error.max_error()});
  }
  return results;
}

}  // namespace qfuse::metrics
