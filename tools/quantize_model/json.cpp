#include "json.h"

namespace qfuse::cli {

std::string document(const Json& fields) {
  constexpr int kSchemaVersion = 1;
  Json json{{"schema_version", kSchemaVersion}};
  json.update(fields);
  // Names in a model need not be UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json decibels(double value) {
  // JSON has no infinities. These lie beyond any finite SQNR of float32 values, and still compare the right way.
  constexpr double kInfiniteDb = 9999;
  return std::clamp(value, -kInfiniteDb, kInfiniteDb);
}

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(nullptr); }

Json output_json(const OutputError& output) {
  return {{"name", output.name},
          {"sqnr_db", decibels(output.sqnr_db)},
          {"cosine", output.cosine},
          {"max_error", output.max_error},
          {"top1_agreement", or_null(output.top1_agreement)},
          {"top5_agreement", or_null(output.top5_agreement)},
          {"kl_divergence", or_null(output.kl_divergence)},
          {"skipped_samples", output.skipped_samples}};
}

}  // namespace qfuse::cli
