// What each command found, as text for people and as JSON for scripts.
#pragma once

#include "qfuse/qfuse.h"

namespace qfuse::cli {

struct QuantizeOutcome {
  std::string path;
  QuantizeReport report;
  std::optional<std::string> data_path;  // of external data
  std::string float_path;
  bool verbose = false;
};

struct Judgement {
  Comparison comparison;
  std::vector<std::string> shortfalls;
};

/// At least one candidate.
struct CompareOutcome {
  std::vector<Judgement> candidates;
};

/// Of run and calibrate.
struct RunOutcome {
  std::string_view written;  // "outputs" or "statistics"
  std::string path;
  std::size_t samples;
};

struct InspectOutcome {
  std::string path;
  ModelDescription description;
};

struct AuditOutcome {
  std::string path;
  Audit audit;
};

struct BenchOutcome {
  double min_ms;
  double median_ms;
  std::size_t runs;
  std::string isa;
  int threads;
  std::vector<NodeTime> profile;  // each node's least time; empty unless asked for
};

std::string as_text(const QuantizeOutcome& outcome);
std::string as_text(const CompareOutcome& outcome);
std::string as_text(const RunOutcome& outcome);
std::string as_text(const BenchOutcome& outcome);
std::string as_text(const InspectOutcome& outcome);
std::string as_text(const AuditOutcome& outcome);

std::string as_json(const QuantizeOutcome& outcome);
std::string as_json(const CompareOutcome& outcome);
std::string as_json(const RunOutcome& outcome);
std::string as_json(const BenchOutcome& outcome);
std::string as_json(const InspectOutcome& outcome);
std::string as_json(const AuditOutcome& outcome);

}  // namespace qfuse::cli
