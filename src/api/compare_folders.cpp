#include <numeric>

#include "folders/task.h"
#include "options/check.h"
#include "qfuse/report.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;
using folders::GraphRole;

/// The candidate's file that stands for the reference's: of the same name, or else the only one that adds to it.
std::string counterpart(const Folder& reference, const Folder& candidate, const fs::path& file,
                        const std::string& suffix) {
  std::string wanted = folders::with_suffix(file, suffix).string();
  const std::string stem = fs::path(file).replace_extension().string();
  if (folders::has_file(candidate, wanted)) return wanted;
  // decoder_model_merged_quantized.onnx is for decoder_model_merged.onnx, and not for decoder_model.onnx.
  std::vector<std::string> found = candidate.graph_files();
  std::erase_if(found, [&](const std::string& name) {
    const auto fits_better = [&](const GraphRole& other) {
      const std::string other_stem = fs::path(other.file).replace_extension().string();
      return !other.is_quantized && other_stem.size() > stem.size() && name.starts_with(other_stem);
    };
    return !suffix.empty() || !name.starts_with(stem) ||
           std::ranges::any_of(folders::layout_of(reference).graphs(), fits_better);
  });
  if (found.size() == 1) return found[0];
  fail_input("{}: expected a graph \"{}\". If its name has a suffix, give that with --suffix",
             FolderAccess::contents(candidate).name, wanted);
}

std::vector<const GraphRole*> compared_graphs(const folders::Layout& layout, const folders::Corpus& corpus) {
  if (layout.encoder) return {layout.encoder, layout.whole};
  if (layout.whole) return {layout.whole};
  std::vector<const GraphRole*> roles;
  for (const GraphRole& role : layout.graphs()) {
    if (role.is_quantized == layout.entry().is_quantized && !corpus.missing_input(role)) roles.push_back(&role);
  }
  if (!roles.empty()) return roles;
  fail_input("no graph can run on this data: {} needs \"{}\"", layout.entry().file,
             corpus.missing_input(layout.entry()).value_or(""));
}

}  // namespace

std::vector<FolderComparison> compare(const Folder& reference, std::span<const Folder> candidates, DataSource& data,
                                      const FolderCompareOptions& options) {
  const std::string& name = FolderAccess::contents(reference).name;
  if (candidates.empty()) fail_input("expected at least one folder to compare with {}", name);
  if (!options.labels.empty()) fail_input("labels: they take one graph's file, and not a folder");
  options::check(options.run);
  const folders::Layout& layout = folders::layout_of(reference);
  for (const Folder& candidate : candidates) counterpart(reference, candidate, layout.entry().file, options.suffix);
  const folders::Corpus corpus(reference, layout, data, options.run, options.progress);
  const folders::TaskJudge judge(reference, layout, corpus, options.run, options.progress);
  std::vector<std::size_t> samples(corpus.size());
  std::iota(samples.begin(), samples.end(), 0);

  std::vector<FolderComparison> results;
  for (const Folder& candidate : candidates) {
    const auto graph_for = [&](const GraphRole& role) {
      return candidate.graph(counterpart(reference, candidate, role.file, options.suffix));
    };
    FolderComparison& result = results.emplace_back(FolderComparison{name, FolderAccess::contents(candidate).name});
    for (const GraphRole* role : compared_graphs(layout, corpus)) {
      const Model expected = reference.graph(role->file), found = graph_for(*role);
      result.graphs.push_back(
          compare(expected, found, *corpus.open(*role, expected, folders::Corpus::Feeding::openings), options));
      result.float_nodes.push_back(float_products(found));
    }
    result.task = judge.measure(graph_for, samples);
    if (!result.task.generation) continue;
    const folders::ShownTokens tokens = judge.generate_shown(graph_for);
    try {
      result.task.generation->texts = folders::decoded(reference, tokens);
    } catch (const Error& error) {
      result.warnings.push_back(text("no texts are shown: {}", error.what()));
    }
  }
  return results;
}

}  // namespace qfuse
