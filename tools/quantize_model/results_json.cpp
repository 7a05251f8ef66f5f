#include "json.h"
#include "results.h"

namespace qfuse::cli {
namespace {

Json product_json(const ProductDescription& product) {
  return {{"name", product.name}, {"op", product.op},       {"input", product.input},  {"weight", product.weight},
          {"bias", product.bias}, {"fuses", product.fuses}, {"reason", product.reason}};
}

Json finding_json(const Finding& finding) {
  return {{"fault", name_of(finding.fault)},
          {"name", finding.name},
          {"op", finding.op},
          {"reason", finding.reason},
          {"cure", finding.cure}};
}

Json time_json(const NodeTime& node) { return {{"name", node.name}, {"op", node.op}, {"min_ms", node.milliseconds}}; }

}  // namespace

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

std::string as_json(const AuditOutcome& outcome) {
  const Audit& found = outcome.audit;
  return document({{"path", outcome.path},
                   {"target", name_of(found.target)},
                   {"products", found.products},
                   {"float_products", found.float_products},
                   {"findings", array_of(found.findings, finding_json)}});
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
