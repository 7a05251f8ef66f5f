#include "text.h"

#include <fmt/format.h>

#include <cmath>

namespace qfuse::cli {

std::string size_text(std::uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size >= 1e6 ? fmt::format("{:.1f} MB", size / 1e6) : fmt::format("{:.1f} kB", size / 1e3);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string output_lines(const std::vector<OutputError>& outputs) {
  std::string lines;
  for (const OutputError& output : outputs) {
    if (std::isnan(output.sqnr_db)) {
      lines +=
          fmt::format("  {:?}: not measured, since {}\n", output.name,
                      output.skipped_samples > 0 ? "its shape differed in every sample" : "it had no finite value");
      continue;
    }
    lines += fmt::format("  {:?}: SQNR {:.1f} dB, cosine {:.5f}", output.name, output.sqnr_db, output.cosine);
    if (output.top1_agreement) lines += fmt::format(", top-1 agreement {:.1f}%", *output.top1_agreement);
    if (output.skipped_samples > 0)
      lines += fmt::format("; left out {} of another shape", counted(output.skipped_samples, "sample"));
    lines += '\n';
  }
  return lines;
}

std::string group_lines(const NodeGroups& groups) {
  std::string lines;
  for (const auto& [key, names] : groups) {
    const std::string others = names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "";
    lines += fmt::format("  {} {:?}{}: {}\n", key.first, names[0], others, key.second);
  }
  return lines;
}

}  // namespace qfuse::cli
