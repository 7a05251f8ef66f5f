#pragma once

#include <string>

#include "provider/host.h"

namespace qfuse::provider {

inline constexpr char kProviderName[] = "QfuseExecutionProvider";

/// The plugin's side of one session: it claims parts of the graph, and compiles them.
class Provider : public OrtEp {
 public:
  /// Throws InputError for an option of ours that is unknown or wrong.
  explicit Provider(const OrtSessionOptions& options);

 private:
  static void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  void compile(const OrtGraph** parts, const OrtNode** fused, std::size_t count, OrtNodeComputeInfo** compiled) const;

  std::string isa_ = "auto";
};

}  // namespace qfuse::provider
