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
  bool shares_weights = false;  // with another graph of its folder, which was measured in its place
};

struct Judgement {
  Comparison comparison;
  std::vector<std::string> shortfalls;
};

/// At least one candidate.
struct CompareOutcome {
  std::vector<Judgement> candidates;
};

struct FolderOutcome {
  std::string path;
  FolderReport report;
  std::string float_path;
  std::string suffix;
  bool verbose = false;
};

struct FolderJudgement {
  FolderComparison comparison;
  std::vector<std::string> shortfalls;
};

/// At least one candidate.
struct CompareFoldersOutcome {
  std::vector<FolderJudgement> candidates;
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

/// Parts of a graph's summary, which a folder's has too.
std::string size_change(const QuantizeReport& report);
/// Empty unless the job chose them.
std::string bits_line(const QuantizeReport& report);
std::string detail_lines(const QuantizeOutcome& outcome);

std::string as_text(const QuantizeOutcome& outcome);
std::string as_text(const CompareOutcome& outcome);
std::string as_text(const FolderOutcome& outcome);
std::string as_text(const CompareFoldersOutcome& outcome);
std::string as_text(const RunOutcome& outcome);
std::string as_text(const BenchOutcome& outcome);
std::string as_text(const GenerationSpeed& speed);
std::string as_text(const InspectOutcome& outcome);
std::string as_text(const AuditOutcome& outcome);

std::string as_json(const QuantizeOutcome& outcome);
std::string as_json(const CompareOutcome& outcome);
std::string as_json(const FolderOutcome& outcome);
std::string as_json(const CompareFoldersOutcome& outcome);
std::string as_json(const RunOutcome& outcome);
std::string as_json(const BenchOutcome& outcome);
std::string as_json(const GenerationSpeed& speed);
std::string as_json(const InspectOutcome& outcome);
std::string as_json(const AuditOutcome& outcome);

}  // namespace qfuse::cli
