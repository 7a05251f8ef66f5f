#include <cmath>
#include <nlohmann/json.hpp>

#include "results.h"

namespace qfuse::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchemaVersion = 1;

/// JSON has no infinities. These lie beyond any finite SQNR of float32 values, and still compare the right way.
constexpr double kInfiniteDb = 9999;

std::string document(const Json& fields) {
  Json json{{"schema_version", kSchemaVersion}};
  json.update(fields);
  // Names in a model need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(nullptr); }

template <class Item, class Convert>
Json array_of(const std::vector<Item>& items, Convert convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

Json output_json(const OutputError& output) {
  return {{"name", output.name},
          {"sqnr_db", std::clamp(output.sqnr_db, -kInfiniteDb, kInfiniteDb)},
          {"cosine", output.cosine},
          {"top1_agreement", or_null(output.top1_agreement)},
          {"skipped_samples", output.skipped_samples}};
}

Json float_node_json(const FloatNode& node) { return {{"name", node.name}, {"op", node.op}, {"reason", node.reason}}; }

Json port_json(const IntegerPort& port) {
  return {{"name", port.name},
          {"direction", port.is_input ? "input" : "output"},
          {"type", name_of(port.type)},
          {"scale", port.scale},
          {"zero_point", port.zero_point}};
}

Json product_json(const ProductDescription& product) {
  return {{"name", product.name}, {"op", product.op},       {"input", product.input},  {"weight", product.weight},
          {"bias", product.bias}, {"fuses", product.fuses}, {"reason", product.reason}};
}

Json time_json(const NodeTime& node) { return {{"name", node.name}, {"op", node.op}, {"min_ms", node.milliseconds}}; }

}  // namespace

std::string as_json(const QuantizeOutcome& outcome) {
  const QuantizeReport& report = outcome.report;
  return document({{"path", outcome.path},
                   {"opset", report.opset},
                   {"samples", report.samples},
                   {"float_bytes", report.float_bytes},
                   {"quantized_bytes", report.quantized_bytes},
                   {"measured_samples", report.measured_samples},
                   {"outputs", array_of(report.outputs, output_json)},
                   {"quantized_products", report.quantized_products},
                   {"integer_share", report.integer_share},
                   {"float_nodes", array_of(report.float_nodes, float_node_json)},
                   {"integer_ports", array_of(report.integer_ports, port_json)},
                   {"warnings", report.warnings}});
}

std::string as_json(const CompareOutcome& outcome) {
  const Comparison& found = outcome.comparison;
  const Json candidate{{"path", outcome.candidate},
                       {"top1", or_null(found.candidate_top1)},
                       {"outputs", array_of(found.outputs, output_json)}};
  return document({{"samples", found.samples},
                   {"reference", {{"path", outcome.reference}, {"top1", or_null(found.reference_top1)}}},
                   {"candidates", Json::array({candidate})}});
}

std::string as_json(const RunOutcome& outcome) {
  return document({{"path", outcome.path}, {"samples", outcome.samples}});
}

std::string as_json(const InspectOutcome& outcome) {
  const ModelDescription& found = outcome.description;
  return document({{"path", outcome.path},
                   {"forms", found.forms},
                   {"activation_quantizers", found.activation_quantizers},
                   {"products", array_of(found.products, product_json)}});
}

std::string as_json(const BenchOutcome& outcome) {
  Json json{{"min_ms", outcome.min_ms},
            {"median_ms", outcome.median_ms},
            {"runs", outcome.runs},
            {"isa", outcome.isa},
            {"threads", outcome.threads}};
  if (!outcome.profile.empty()) json["profile"] = array_of(outcome.profile, time_json);
  return document(json);
}

}  // namespace qfuse::cli
