// Quantizing, comparing, running and calibrating.
#include <cmath>

#include "api/c/handles.h"

using namespace qfuse;
using namespace qfuse::c;

// NOLINTBEGIN(readability-identifier-naming): C's names
struct qfuse_session {
  Session session;
  std::vector<std::string> outputs;
};

struct qfuse_outputs {
  qfuse_outputs(Sample results, const std::vector<std::string>& order) : sample(std::move(results)) {
    for (const std::string& output : order) {
      const auto& [name, tensor] = *sample.find(output);
      views.push_back({name.c_str(), static_cast<std::int32_t>(tensor.type()), tensor.rank(), tensor.shape().data(),
                       tensor.bytes()});
    }
  }
  qfuse_outputs(const qfuse_outputs&) = delete;

  Sample sample;
  std::vector<qfuse_tensor> views;
};

struct qfuse_observer {
  Observer observer;
};
// NOLINTEND(readability-identifier-naming)

qfuse_report::qfuse_report(QuantizeReport source, const TaskError& error)
    : report(std::move(source)), task{error.samples, NAN, NAN, NAN, NAN} {
  for (const OutputError& each : report.outputs)
    outputs.push_back({each.name.c_str(), each.sqnr_db, each.cosine, each.top1_agreement.value_or(NAN)});
  for (const FloatNode& each : report.float_nodes)
    float_nodes.push_back({each.name.c_str(), each.op.c_str(), each.reason.c_str()});
  if (error.generation) task = {error.samples, error.generation->divergence, error.generation->equal_tokens, NAN, NAN};
  if (error.embedding)
    task = {error.samples, NAN, NAN, error.embedding->mean_cosine, error.embedding->kept_neighbours.value_or(NAN)};
}

namespace {

qfuse_status deliver(qfuse_model** quantized, qfuse_report** report, FunctionRef<QuantizeResult()> job) {
  if (report) *report = nullptr;
  return guarded([&] {
    *required(quantized, "the result") = nullptr;
    QuantizeResult result = job();
    auto model = std::make_unique<qfuse_model>(qfuse_model{result.model});
    if (report) *report = new qfuse_report(std::move(result.report));
    *quantized = model.release();
  });
}

}  // namespace

qfuse_status qfuse_quantize(const qfuse_model* model, qfuse_data* data, const qfuse_options* options,
                            qfuse_model** quantized, qfuse_report** report) {
  return deliver(quantized, report, [&] {
    const Model& source = required(model, "model")->model;
    return data ? quantize(source, *data->source, options_of(options)) : quantize(source, options_of(options));
  });
}

qfuse_status qfuse_quantize_with_statistics(const qfuse_model* model, const qfuse_statistics* statistics,
                                            const qfuse_options* options, qfuse_model** quantized,
                                            qfuse_report** report) {
  return deliver(quantized, report, [&] {
    return quantize(required(model, "model")->model, required(statistics, "statistics")->statistics,
                    options_of(options));
  });
}

qfuse_status qfuse_compare(const qfuse_model* reference, const qfuse_model* candidate, qfuse_data* data,
                           const qfuse_options* options, qfuse_report** report) {
  return create(report, [&] {
    CompareOptions own{.run = options_of(options).run, .progress = options_of(options).progress};
    own.layer_samples = 0;  // a C report has no place for layers
    Comparison comparison = compare(required(reference, "reference")->model, required(candidate, "candidate")->model,
                                    *required(data, "data")->source, own);
    return qfuse_report({.outputs = std::move(comparison.outputs),
                         .float_nodes = float_products(candidate->model),
                         .warnings = std::move(comparison.warnings)});
  });
}

int qfuse_report_acceptable(const qfuse_report* report) { return report && report->report.acceptable ? 1 : 0; }

const qfuse_output_error* qfuse_report_output(const qfuse_report* report, size_t index) {
  return report ? item(report->outputs, index) : nullptr;
}

const qfuse_float_node* qfuse_report_float_node(const qfuse_report* report, size_t index) {
  return report ? item(report->float_nodes, index) : nullptr;
}

const char* qfuse_report_warning(const qfuse_report* report, size_t index) {
  return report ? string_at(report->report.warnings, index) : nullptr;
}

void qfuse_report_free(qfuse_report* report) { delete report; }

qfuse_status qfuse_session_create(const qfuse_model* model, const qfuse_options* options, qfuse_session** session) {
  return create(session, [&] {
    return qfuse_session{Session(required(model, "model")->model, options_of(options).run), model->outputs};
  });
}

qfuse_status qfuse_session_run(qfuse_session* session, const qfuse_tensor* inputs, size_t count,
                               qfuse_outputs** outputs) {
  return create(outputs, [&] {
    Sample results = required(session, "session")->session.run(sample_of(inputs, count));
    return qfuse_outputs(std::move(results), session->outputs);
  });
}

void qfuse_session_free(qfuse_session* session) { delete session; }

const qfuse_tensor* qfuse_outputs_at(const qfuse_outputs* outputs, size_t index) {
  return outputs ? item(outputs->views, index) : nullptr;
}

void qfuse_outputs_free(qfuse_outputs* outputs) { delete outputs; }

qfuse_status qfuse_statistics_collect(const qfuse_model* model, qfuse_data* data, const qfuse_options* options,
                                      size_t shard, size_t shards, qfuse_statistics** statistics) {
  return create(statistics, [&] {
    const QuantizeOptions& given = options_of(options);
    return qfuse_statistics{collect_statistics(required(model, "model")->model, *required(data, "data")->source,
                                               {{shard, shards}, given.run, given.progress, given.target})};
  });
}

qfuse_status qfuse_statistics_load(const char* path, qfuse_statistics** statistics) {
  return create(statistics, [&] { return qfuse_statistics{Statistics::load(required(path, "path"))}; });
}

qfuse_status qfuse_statistics_save(const qfuse_statistics* statistics, const char* path) {
  return guarded([&] { required(statistics, "statistics")->statistics.save(required(path, "path")); });
}

qfuse_status qfuse_statistics_merge(const qfuse_statistics* first, const qfuse_statistics* second,
                                    qfuse_statistics** merged) {
  return create(merged, [&] {
    return qfuse_statistics{
        Statistics::merge(std::array{required(first, "first")->statistics, required(second, "second")->statistics})};
  });
}

void qfuse_statistics_free(qfuse_statistics* statistics) { delete statistics; }

qfuse_status qfuse_observer_create(const qfuse_model* model, const qfuse_options* options, qfuse_observer** observer) {
  return create(observer,
                [&] { return qfuse_observer{Observer(required(model, "model")->model, options_of(options).target)}; });
}

qfuse_status qfuse_observer_model(const qfuse_observer* observer, qfuse_model** model) {
  return create(model, [&] { return qfuse_model{required(observer, "observer")->observer.model()}; });
}

const char* qfuse_observer_tensor(const qfuse_observer* observer, size_t index) {
  return observer ? string_at(observer->observer.tensors(), index) : nullptr;
}

qfuse_status qfuse_observer_observe(qfuse_observer* observer, const char* tensor, const float* values, size_t count) {
  return guarded([&] {
    if (count > 0) required(values, "values");
    required(observer, "observer")->observer.observe(required(tensor, "tensor"), {values, count});
  });
}

qfuse_status qfuse_observer_statistics(const qfuse_observer* observer, qfuse_statistics** statistics) {
  return create(statistics, [&] { return qfuse_statistics{required(observer, "observer")->observer.statistics()}; });
}

void qfuse_observer_free(qfuse_observer* observer) { delete observer; }
