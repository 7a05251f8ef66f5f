#include "qfuse/data.h"

#include <set>

#include "core/error.h"
#include "data/batches.h"
#include "data/decoder_past.h"
#include "data/labels.h"
#include "data/picture_input.h"
#include "data/samples.h"
#include "io/files.h"
#include "io/model_access.h"
#include "ir/queries.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;
using data::SampleKind;
using io::at_path;

/// With a note that is always set, and says nothing twice.
DataOptions checked(DataOptions options) {
  if (options.samples == 0) fail_input("--samples: expected 1 or more, found 0");
  if (options.labels.empty() && !options.label_column.empty()) fail_input("--label-column needs --labels");
  options.note = [tell = std::move(options.note),
                  told = std::make_shared<std::set<std::string>>()](const std::string& sentence) {
    if (tell && told->insert(sentence).second) tell(sentence);
  };
  return options;
}

/// Only NumPy files can do without a graph.
std::unique_ptr<DataSource> open_listed(const data::DataListing& listing, const ir::Graph* graph,
                                        const DataOptions& options) {
  const bool is_numpy = listing.kind == SampleKind::stacked || listing.kind == SampleKind::arrays;
  if (!is_numpy && !graph) fail_input("pictures and .pb files can be opened only together with their model");
  if (listing.kind == SampleKind::pictures)
    return data::open_files(listing, data::picture_reader(*graph, options.images, options.note));
  std::unique_ptr<DataSource> source;
  if (listing.kind == SampleKind::stacked) {
    source = data::open_stacked(listing.root, options);
  } else if (listing.kind == SampleKind::arrays) {
    source = data::open_files(listing,
                              [note = options.note](const fs::path& file) { return data::read_arrays(file, note); });
  } else {
    const std::vector<std::string> names = ir::value_names(graph->inputs());
    source = data::open_files(listing, [names](const fs::path& folder) { return data::read_test_data(folder, names); });
  }
  if (options.images != ImageOptions{})
    fail_input("--preprocess and its options are for pictures, and these are arrays");
  return source;
}

/// Gives the samples the model's names and element types, its batch size, and its past.
class FittedSamples : public DataSource {
 public:
  FittedSamples(const fs::path& path, const data::DataListing& listing, Model model, const DataOptions& options)
      : model_(std::move(model)),
        note_(options.note),
        source_(at_path(path, [&] { return open_listed(listing, &graph(), options); })),
        name_(source_->name()),
        first_(read()),
        count_(source_->size().value_or(0)) {
    if (first_) batch_.size = data::batch_size_for(graph(), *first_);
    if (batch_.size > 1) plan_batches(options.fill_last_batch);
  }

  std::optional<Sample> next() override {
    if (given_ == count_) return std::nullopt;
    std::vector<Sample> samples;
    batch_.names.clear();
    for (; samples.size() < batch_.size && given_ < count_; ++given_) {
      samples.push_back((given_ == 0 ? std::exchange(first_, {}) : read()).value_or(Sample{}));
      batch_.names.push_back(source_->name());
    }
    name_ = batch_.names[0] + (samples.size() > 1 ? text(" and the next {}", samples.size() - 1) : "");
    Sample sample = batch_.size > 1 ? data::join_batch(graph(), samples, batch_) : std::move(samples[0]);
    at_path(name_, [&] { data::add_empty_past(graph(), sample, note_); });
    return sample;
  }

  std::optional<std::size_t> size() const override { return (count_ + batch_.size - 1) / batch_.size; }
  std::string name() const override { return name_; }
  std::optional<Batch> batch() const override { return batch_.size > 1 ? std::optional(batch_) : std::nullopt; }

  /// How many of the stored samples it gives.
  std::size_t count() const { return count_; }
  std::size_t batch_size() const { return batch_.size; }

 private:
  const ir::Graph& graph() const { return ModelAccess::ir(model_).graph(); }

  std::optional<Sample> read() {
    const std::optional<Sample> sample = source_->next();
    if (!sample) return std::nullopt;
    return at_path(source_->name(),
                   [&] { return data::match_inputs(graph(), data::without_surplus(graph(), *sample, note_), note_); });
  }

  void plan_batches(bool fill_last) {
    const std::size_t rest = count_ % batch_.size;
    const bool leaves_out = !fill_last && count_ > rest;
    const std::string last = rest == 1 ? "The last one is" : text("The last {} are", rest);
    const std::string fate = leaves_out ? "too few for a batch, and left out" : "repeated to fill a batch";
    note_(text("The model's batch size is fixed, so the {} samples go in groups of {}.{}", count_, batch_.size,
               rest == 0 ? "" : text(" {} {}.", last, fate)));
    if (leaves_out) count_ -= rest;
  }

  Model model_;
  Note note_;
  std::unique_ptr<DataSource> source_;
  std::string name_;
  std::optional<Sample> first_;  // read ahead, since its shape tells whether to group
  std::size_t count_;
  std::size_t given_ = 0;
  Batch batch_{1};
};

/// The length of the first output's rows of scores.
std::optional<std::int64_t> class_count(const ir::Graph& graph) {
  if (graph.outputs().empty()) return std::nullopt;
  const std::vector<ir::Dim> dims = graph.outputs()[0]->type.shape.value_or(std::vector<ir::Dim>{});
  const auto axis = std::find_if(dims.rbegin(), dims.rend(), [](const ir::Dim& dim) { return dim.size != 1; });
  return axis == dims.rend() ? std::nullopt : axis->size;
}

/// Labels in the order of all `total` samples, cut down to the first `count` of the `chosen`. A sample may have
/// several.
std::vector<std::int64_t> chosen_labels(std::vector<std::int64_t> all, std::size_t total,
                                        const std::vector<std::size_t>& chosen, std::size_t count,
                                        const fs::path& file) {
  if (count == total) return all;
  if (all.size() % total != 0) {
    fail_input("{}: expected the same number of labels for each of the {} samples, found {} in all", file.string(),
               total, all.size());
  }
  const std::size_t each = all.size() / total;
  std::vector<std::int64_t> labels;
  for (std::size_t i = 0; i < count; ++i) std::copy_n(&all[each * chosen[i]], each, std::back_inserter(labels));
  return labels;
}

}  // namespace

std::unique_ptr<DataSource> open_data(const fs::path& path) {
  const DataOptions options = checked({});
  return at_path(path, [&] { return open_listed(data::list_data(path, options), nullptr, options); });
}

std::unique_ptr<DataSource> open_data(const fs::path& path, const Model& model, const DataOptions& options) {
  const DataOptions settled = checked(options);
  const data::DataListing listing = at_path(path, [&] { return data::list_data(path, settled); });
  return std::make_unique<FittedSamples>(path, listing, model, settled);
}

std::vector<std::int64_t> labels_of(const fs::path& path, const Model& model, const DataOptions& options) {
  const DataOptions settled = checked(options);
  const data::DataListing listing = at_path(path, [&] { return data::list_data(path, settled); });
  const std::optional<std::int64_t> classes = class_count(ModelAccess::ir(model).graph());
  data::Labels labels = options.labels.empty()
                            ? data::Labels{data::labels_from_folders(listing, settled, classes), true}
                            : data::read_label_file(listing, settled, classes);
  if (labels.classes.empty()) return {};

  const FittedSamples samples(path, listing, model, settled);
  if (!options.fill_last_batch && samples.count() % samples.batch_size() != 0) {
    fail_input("{}: accuracy needs a whole batch of {} samples, found {}", path.string(), samples.batch_size(),
               samples.count());
  }
  if (labels.matched_by_name) {
    labels.classes.resize(samples.count());
    return labels.classes;
  }
  const std::size_t total = listing.kind == SampleKind::stacked
                                ? data::open_stacked(path, {.note = settled.note})->size().value_or(0)
                                : listing.files.size();
  return chosen_labels(std::move(labels.classes), total,
                       listing.kind == SampleKind::stacked ? data::choose_samples(total, options) : listing.chosen,
                       samples.count(), options.labels);
}

std::vector<std::int64_t> read_labels(const fs::path& path) {
  return data::read_label_file({}, checked({.labels = path}), std::nullopt).classes;
}

}  // namespace qfuse
