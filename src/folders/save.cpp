// Writes a folder so that whatever loaded its source loads it too.
#include <unistd.h>

#include <set>

#include "folders/contents.h"
#include "io/model_access.h"
#include "io/onnx_file.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;
using folders::Json, folders::with_suffix;

/// Of one of the folder's graphs, relative to the folder.
std::set<fs::path> data_files_of(const FolderAccess::Contents& contents, const fs::path& graph) {
  std::set<fs::path> files;
  for (const fs::path& file :
       io::at_path(contents.root / graph, [&] { return io::external_files(contents.root / graph); }))
    files.insert(file.lexically_normal().lexically_relative(contents.root.lexically_normal()));
  return files;
}

/// GenAI's builder and PyTorch write model.onnx.data. Optimum writes model.onnx_data, and transformers.js reads no
/// other.
std::string data_ending(const std::set<fs::path>& source_files) {
  return !source_files.empty() && source_files.begin()->extension() == ".data" ? ".data" : "_data";
}

/// What a folder's files become.
struct Destinations {
  struct Graph {
    Model model;
    fs::path file;
    std::optional<fs::path> data;
  };

  Destinations(const Folder& folder, const FolderSaveOptions& options) {
    const FolderAccess::Contents& contents = FolderAccess::contents(folder);
    copied = {contents.files.begin(), contents.files.end()};
    for (const auto& [source, model] : contents.quantized) {
      const std::set<fs::path> data_files = data_files_of(contents, source);
      Graph& graph = graphs.emplace(source, Graph{model, with_suffix(source, options.suffix)}).first->second;
      if (options.external_data || !data_files.empty()) graph.data = graph.file.string() + data_ending(data_files);
      // With a suffix, it also takes the place of a variant that had the name.
      for (const fs::path& replaced : {fs::path(source), graph.file}) {
        if (copied.erase(replaced) == 0) continue;
        for (const fs::path& file : data_files_of(contents, replaced)) copied.erase(file);
      }
      data_counts[graph.file] = graph.data ? 1 : 0;
    }
    for (const std::string& source : folder.graph_files()) {
      if (!copied.contains(source)) continue;
      const std::set<fs::path> data_files = data_files_of(contents, source);
      std::ranges::copy_if(data_files, std::inserter(copied, copied.end()),
                           [&](const fs::path& file) { return folders::has_file(folder, file); });
      data_counts[source] = data_files.size();
    }
    for (auto& [source, graph] : graphs) {
      if (graph.data && copied.contains(*graph.data))
        fail_input("\"{}\" would hold the weights of two graphs; choose a suffix", graph.data->string());
    }
  }

  std::map<fs::path, Graph> graphs;  // by their source
  std::set<fs::path> copied;
  std::map<fs::path, std::size_t> data_counts;  // of every graph in the result
};

void rename_graphs(Json& node, const fs::path& directory, const Destinations& destinations) {
  for (const auto& item : node.items()) {
    Json& value = item.value();
    if (value.is_structured()) rename_graphs(value, directory, destinations);
    if (item.key() != "filename" || !value.is_string()) continue;
    const auto graph = destinations.graphs.find((directory / value.get<std::string>()).lexically_normal());
    if (graph != destinations.graphs.end())
      value = fs::path(value.get<std::string>()).replace_filename(graph->second.file.filename()).string();
  }
}

/// GenAI's configuration names the graphs, and that of transformers.js counts their data files. Empty for no change.
std::optional<Json> updated_config(const Folder& folder, const fs::path& file, const Destinations& destinations) {
  if (file.filename() != "genai_config.json" && file != "config.json") return std::nullopt;
  const Json before = folders::read_config(folder, file);
  Json config = before;
  if (file != "config.json") {
    rename_graphs(config, file.parent_path(), destinations);
  } else if (std::ranges::any_of(destinations.data_counts, [](const auto& each) { return each.second > 0; }) &&
             config.value("transformers.js_config", Json()).is_object()) {
    Json& counts = config["transformers.js_config"]["use_external_data_format"] = Json::object();
    for (const auto& [graph, count] : destinations.data_counts) counts[graph.filename().string()] = count;
  }
  return config == before ? std::nullopt : std::optional(config);
}

/// What a link to another place holds is not the folder's to pass on, so it stays a link.
void copy_out(const fs::path& root, const fs::path& file, const fs::path& target) {
  const fs::path source = fs::canonical(root / file);
  if (!io::belongs_to_folder(source, fs::canonical(root))) return fs::create_symlink(source, target);
  io::InputFile input(source);
  io::OutputFile output(target, source);
  std::vector<char> buffer(std::size_t{1} << 20);
  for (std::uint64_t left = input.size(); left > 0;) {
    const std::size_t size = std::min<std::uint64_t>(left, buffer.size());
    input.read(buffer.data(), size);
    output.write(buffer.data(), size);
    left -= size;
  }
  output.commit();
}

void write_into(const fs::path& staged, const Folder& folder, const FolderSaveOptions& options) {
  const Destinations destinations(folder, options);
  std::size_t done = 0;
  const auto place_of = [&](const fs::path& file) {
    if (options.progress) options.progress("Writing", done++, destinations.graphs.size() + destinations.copied.size());
    fs::create_directories((staged / file).parent_path());
    return staged / file;
  };
  for (const auto& [source, graph] : destinations.graphs) {
    if (graph.data) {
      io::save_with_data(ModelAccess::stored(graph.model), place_of(graph.file), staged / *graph.data);
    } else {
      graph.model.save(place_of(graph.file));
    }
  }
  const fs::path& root = FolderAccess::contents(folder).root;
  for (const fs::path& file : destinations.copied) {
    const fs::path target = place_of(file);
    if (const std::optional<Json> config = updated_config(folder, file, destinations)) {
      io::OutputFile output(target, root / file);
      output.write(config->dump(2) + '\n');
      output.commit();
    } else {
      io::at_path(root / file, [&] { copy_out(root, file, target); });
    }
  }
}

void check_replaceable(const Folder& folder, const fs::path& path, const FolderSaveOptions& options) {
  const std::vector<fs::path>& files = FolderAccess::contents(folder).files;
  std::set<fs::path> own(files.begin(), files.end());
  for (const std::string& source : folder.graph_files()) {
    const std::string graph = with_suffix(source, options.suffix).string();
    own.insert({graph, graph + ".data", graph + "_data"});
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path)) {
    const fs::path file = entry.path().lexically_relative(path);
    if ((entry.is_symlink() || !entry.is_directory()) && !own.contains(file))
      fail_input("replacing it would lose \"{}\"; choose a new or empty folder", file.string());
  }
}

template <class Step>
void with_plain_errors(const fs::path& path, Step step) {
  try {
    step();
  } catch (const fs::filesystem_error& error) {
    fail_input("{}: cannot be written: {}: {}", path.string(), error.path1().string(), error.code().message());
  }
}

}  // namespace

void Folder::check_destination(const fs::path& path, const FolderSaveOptions& options) const {
  if (options.suffix.find('/') != std::string::npos) fail_input("suffix: a file's name cannot hold a slash");
  with_plain_errors(path, [&] {
    io::at_path(path, [&] {
      fs::path place = fs::weakly_canonical(fs::absolute(path));
      if (!place.has_filename()) place = place.parent_path();
      const fs::path source = fs::canonical(contents_->root);
      if (io::lies_in(place, source) || io::lies_in(source, place))
        fail_input("the result must lie apart from its source, {}", contents_->name);
      if (access(place.parent_path().c_str(), W_OK) != 0)
        fail_input("cannot be written: {}", std::generic_category().message(errno));
      if (!fs::exists(place)) {
        if (place.extension() == ".onnx") fail_input("a folder's result is a folder, and this names a file");
        return;
      }
      if (!fs::is_directory(place)) fail_input("expected a folder to write, found a file");
      check_replaceable(*this, place, options);
    });
  });
}

void Folder::save(const fs::path& path, const FolderSaveOptions& options) const {
  check_destination(path, options);
  with_plain_errors(path, [&] {
    io::StagedPath staged(fs::weakly_canonical(fs::absolute(path)));
    const bool replaces = fs::exists(staged.target());
    fs::create_directory(staged.path());
    if (replaces) fs::permissions(staged.path(), fs::status(staged.target()).permissions());
    write_into(staged.path(), *this, options);
    replaces ? staged.exchange() : staged.commit();
  });
}

}  // namespace qfuse
