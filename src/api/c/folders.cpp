// Model folders.
#include "api/c/handles.h"

using namespace qfuse;
using namespace qfuse::c;

namespace {

/// C's reports are flat, so names get their graph's file in front.
void add_graph(QuantizeReport& flat, const std::string& file, std::vector<OutputError> outputs,
               std::vector<FloatNode> nodes) {
  for (OutputError& output : outputs) flat.outputs.emplace_back(std::move(output)).name.insert(0, file + ": ");
  for (FloatNode& node : nodes) flat.float_nodes.emplace_back(std::move(node)).name.insert(0, file + ": ");
}

}  // namespace

qfuse_status qfuse_folder_open(const char* place, qfuse_folder** folder) {
  return create(folder, [&] { return qfuse_folder{Folder::open(required(place, "place"))}; });
}

qfuse_status qfuse_folder_save(const qfuse_folder* folder, const char* path, const char* suffix) {
  return guarded([&] { required(folder, "folder")->folder.save(required(path, "path"), {{}, suffix ? suffix : ""}); });
}

void qfuse_folder_free(qfuse_folder* folder) { delete folder; }

qfuse_status qfuse_data_open_for_folder(const char* path, const qfuse_folder* folder, qfuse_data** data) {
  return create(data,
                [&] { return qfuse_data{open_data(required(path, "path"), required(folder, "folder")->folder)}; });
}

qfuse_status qfuse_quantize_folder(const qfuse_folder* folder, qfuse_data* data, const qfuse_options* options,
                                   qfuse_folder** quantized, qfuse_report** report) {
  if (report) *report = nullptr;
  return create(quantized, [&] {
    const Folder& source = required(folder, "folder")->folder;
    const FolderResult result =
        data ? quantize(source, *data->source, options_of(options)) : quantize(source, options_of(options));
    QuantizeReport flat{.acceptable = result.report.acceptable, .warnings = result.report.warnings};
    for (const GraphReport& graph : result.report.graphs)
      add_graph(flat, graph.file, graph.report.outputs, graph.report.float_nodes);
    if (report) *report = new qfuse_report(std::move(flat), result.report.task);
    return qfuse_folder{result.folder};
  });
}

qfuse_status qfuse_compare_folders(const qfuse_folder* reference, const qfuse_folder* candidate, qfuse_data* data,
                                   const qfuse_options* options, qfuse_report** report) {
  return create(report, [&] {
    const FolderCompareOptions own{
        {.run = options_of(options).run, .progress = options_of(options).progress, .layer_samples = 0}};
    const FolderComparison found =
        compare(required(reference, "reference")->folder, {&required(candidate, "candidate")->folder, 1},
                *required(data, "data")->source, own)
            .at(0);
    QuantizeReport flat{.warnings = found.warnings};
    for (std::size_t i = 0; i < found.graphs.size(); ++i) {
      const Comparison& graph = found.graphs[i];
      add_graph(flat, std::filesystem::path(graph.reference.name).filename(), graph.outputs, found.float_nodes[i]);
      flat.warnings.insert(flat.warnings.end(), graph.warnings.begin(), graph.warnings.end());
    }
    return qfuse_report(std::move(flat), found.task);
  });
}

const qfuse_task_error* qfuse_report_task(const qfuse_report* report) {
  return report && report->task.samples > 0 ? &report->task : nullptr;
}
