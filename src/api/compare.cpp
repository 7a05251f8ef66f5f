#include "qfuse/compare.h"

#include "api/model_access.h"
#include "api/output_errors.h"
#include "api/samples.h"

namespace qfuse {
namespace {

class Accuracy {
 public:
  explicit Accuracy(std::span<const std::int64_t> labels) : labels_(labels) {}

  void add(const Tensor& scores) {
    if (labels_.empty()) return;
    const std::vector<std::int64_t> predictions = metrics::top_classes(scores);
    for (const std::int64_t predicted : predictions) {
      if (rows_ == labels_.size()) fail_input("labels: there are only {}, and more samples than that", labels_.size());
      const auto classes = static_cast<std::int64_t>(scores.size() / predictions.size());
      if (labels_[rows_] < 0 || labels_[rows_] >= classes) {
        fail_input("labels: expected a class from 0 to {}, found {}", classes - 1, labels_[rows_]);
      }
      correct_ += predicted == labels_[rows_++] ? 1 : 0;
    }
  }

  std::optional<double> percent() const {
    if (labels_.empty()) return std::nullopt;
    if (rows_ != labels_.size())
      fail_input("labels: expected {}, one per row of scores, found {}", rows_, labels_.size());
    return 100 * static_cast<double>(correct_) / static_cast<double>(rows_);
  }

 private:
  std::span<const std::int64_t> labels_;
  std::size_t rows_ = 0;
  std::size_t correct_ = 0;
};

Sample run_named(Session& session, const Model& model, const Sample& inputs) {
  try {
    return session.run(inputs);
  } catch (...) {
    rethrow_in(ModelAccess::name(model));
  }
}

}  // namespace

Comparison compare(const Model& reference, const Model& candidate, DataSource& data, const CompareOptions& options) {
  const ir::Graph& graph = ModelAccess::ir(reference).graph();
  if (graph.outputs().empty()) fail_input("{}: it has no outputs to compare", ModelAccess::name(reference));
  for (const ir::Value* output : graph.outputs()) {
    const ir::Values& offered = ModelAccess::ir(candidate).graph().outputs();
    if (std::ranges::count(offered, output->name(), &ir::Value::name) == 0) {
      fail_input("{}: expected an output \"{}\", as the reference has", ModelAccess::name(candidate), output->name());
    }
  }

  Session reference_session(reference, options.run), candidate_session(candidate, options.run);
  OutputErrors errors(graph);
  Accuracy reference_accuracy(options.labels), candidate_accuracy(options.labels);
  const std::size_t samples = for_each_sample(data, "Comparing", options.progress, [&](const Sample& inputs) {
    const Sample expected = run_named(reference_session, reference, inputs),
                 found = run_named(candidate_session, candidate, inputs);
    errors.add(expected, found);
    reference_accuracy.add(expected.at(graph.outputs()[0]->name()));
    candidate_accuracy.add(found.at(graph.outputs()[0]->name()));
  });
  return {samples, errors.results(), reference_accuracy.percent(), candidate_accuracy.percent()};
}

}  // namespace qfuse
