#include "folders/contents.h"

#include <absl/strings/str_replace.h>

#include "core/suggest.h"
#include "data/listing.h"
#include "io/model_access.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHub = "hf://";

bool is_graph_file(const fs::path& file) { return lower_case(file.extension().string()) == ".onnx"; }

FolderAccess::Contents downloaded(const std::string& place, const Note& note) {
  const folders::Json answer = folders::Reader("download", {place.substr(kHub.size())}, {}, note).receive();
  FolderAccess::Contents contents{place, answer.at("root").get<std::string>()};
  for (const folders::Json& file : answer.at("files")) contents.files.emplace_back(file.get<std::string>());
  std::ranges::sort(contents.files);
  return contents;
}

[[noreturn]] void fail_without_graphs(const FolderAccess::Contents& contents) {
  if (std::ranges::count(contents.files, "config.json") == 0) fail_input("expected ONNX files, found none");
  const std::string source = contents.name.starts_with(kHub)
                                 ? contents.name.substr(kHub.size(), contents.name.find('@') - kHub.size())
                                 : contents.name;
  // Optimum finds the task by itself only on the hub.
  fail_input(
      "it holds no float ONNX file. Export one first: pip install \"optimum-onnx[onnxruntime]\" && optimum-cli export "
      "onnx "
      "-m '{}'{} FOLDER",
      absl::StrReplaceAll(source, {{"'", "'\\''"}}), source == contents.name ? " --task TASK" : "");
}

}  // namespace

bool is_folder(const fs::path& place) {
  std::error_code ignored;
  return place.native().starts_with(kHub) || fs::is_directory(place, ignored);
}

Folder Folder::open(const fs::path& place, const Note& note) {
  return io::at_path(place, [&] {
    if (!is_folder(place)) fail_input("expected a folder, or hf://OWNER/NAME");
    Contents contents = place.native().starts_with(kHub) ? downloaded(place.string(), note)
                                                         : Contents{place.string(), place, data::files_below(place)};
    if (std::ranges::none_of(contents.files, is_graph_file)) fail_without_graphs(contents);
    return FolderAccess::wrap(std::move(contents));
  });
}

std::vector<std::string> Folder::graph_files() const {
  std::vector<std::string> names;
  std::ranges::copy_if(contents_->files, std::back_inserter(names), is_graph_file);
  return names;
}

Model Folder::graph(const std::string& file) const {
  if (const auto found = contents_->quantized.find(file); found != contents_->quantized.end()) return found->second;
  if (!folders::has_file(*this, file))
    fail_input("{}: it has no graph \"{}\"{}", contents_->name, file, suggestion(file, graph_files()));
  return Model::load(contents_->root / file);
}

namespace folders {

bool has_file(const Folder& folder, const fs::path& file) {
  return std::ranges::binary_search(FolderAccess::contents(folder).files, file);
}

fs::path with_suffix(fs::path graph, const std::string& suffix) {
  return graph.replace_filename(graph.stem().string() + suffix + graph.extension().string());
}

Json read_config(const Folder& folder, const fs::path& file) {
  if (!has_file(folder, file)) return Json::object();
  const fs::path path = FolderAccess::contents(folder).root / file;
  return io::at_path(path, [&] {
    Json config = Json::parse(io::read_file(path), nullptr, false);
    if (!config.is_object()) fail_input("expected a JSON object");
    return config;
  });
}

std::optional<std::int64_t> integer_at(const Json& config, const std::string& pointer) {
  for (const std::string& place : {pointer, pointer + "/0"}) {
    const Json::json_pointer at(place);
    if (config.contains(at) && config[at].is_number_integer()) return config[at].get<std::int64_t>();
  }
  return std::nullopt;
}

}  // namespace folders
}  // namespace qfuse
