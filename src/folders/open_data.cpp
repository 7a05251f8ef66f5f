// A folder's data: what needs no tokenizer or processor is read here, and the rest by the reader.
#include "data/listing.h"
#include "folders/amounts.h"
#include "folders/generator.h"
#include "folders/task.h"
#include "io/model_access.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;
using namespace folders;

bool needs_reader(const fs::path& path, const Folder& folder, const DataOptions& options) {
  std::error_code ignored;
  if (options.images != ImageOptions{} || !fs::exists(path, ignored)) return false;
  const bool has_processor = has_file(folder, "preprocessor_config.json") || has_file(folder, "processor_config.json");
  const std::vector<fs::path> files = fs::is_directory(path, ignored) ? data::files_below(path) : std::vector{path};
  return std::ranges::none_of(files, [&](const fs::path& file) {
    const std::optional<data::SampleKind> kind = data::kind_of_file(file);
    return kind == data::SampleKind::arrays || (kind && !has_processor) || file.extension() == ".pb";
  });
}

class ReadSamples : public DataSource {
 public:
  ReadSamples(const fs::path& path, const fs::path& root, const Json& request, const Note& note)
      : name_(path.string()),
        reader_(std::in_place, "samples", std::vector{root.string(), path.string()}, request, note),
        count_(reader_->receive().at("count").get<std::size_t>()) {}

  std::optional<Sample> next() override {
    if (!reader_) return std::nullopt;
    const Json answer = reader_->receive();
    if (answer.contains("end")) {
      reader_.reset();
      return std::nullopt;
    }
    name_ = answer.at("name").get<std::string>();
    return reader_->receive_arrays(answer);
  }

  std::optional<std::size_t> size() const override { return count_; }
  std::string name() const override { return name_; }

 private:
  std::string name_;
  std::optional<Reader> reader_;
  std::size_t count_;
};

/// The length of the tokens or the audio, if the graph fixes it.
Json fixed_length(const Model& model) {
  for (const char* name : {kTokens, "input_values"}) {
    const ir::Value* input = ModelAccess::ir(model).find_value(name);
    const std::vector<ir::Dim> dims =
        input ? input->type.shape.value_or(std::vector<ir::Dim>{}) : std::vector<ir::Dim>{};
    if (const std::optional<std::int64_t> length = dims.size() == 2 ? dims[1].size : std::nullopt) return *length;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<DataSource> open_data(const fs::path& path, const Folder& folder, const DataOptions& options) {
  if (!options.labels.empty()) fail_input("--labels: it takes one graph's file, and not a folder");
  if (options.samples == 0) fail_input("--samples: expected 1 or more, found 0");
  const Layout& layout = layout_of(folder);
  const Model entry = folder.graph(layout.entry().file);
  if (!io::at_path(path, [&] { return needs_reader(path, folder, options); })) return open_data(path, entry, options);
  const bool runs_on = layout.whole && !layout.encoder;
  const std::size_t usual = runs_on          ? amounts::kBlocks
                            : layout.encoder ? amounts::kGeneratedSamples
                                             : amounts::kSamples;
  const Json request{{"most", options.samples.value_or(usual)},
                     {"is_asked_for", options.samples.has_value()},
                     {"block", runs_on ? std::min(amounts::kBlockTokens, GenerationRules(folder).longest) : 0},
                     {"length", fixed_length(entry)},
                     {"pairs", layout.encoder        ? "first"
                               : embedder_of(layout) ? "apart"
                                                     : "together"},
                     {"inputs", layout.entry().needs}};
  return std::make_unique<ReadSamples>(path, FolderAccess::contents(folder).root, request, options.note);
}

}  // namespace qfuse
