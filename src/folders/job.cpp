// The main job for a folder: one job for each set of weights, whose other graphs follow it.
#include <numeric>

#include "data/timed_source.h"
#include "folders/amounts.h"
#include "folders/task.h"
#include "io/model_access.h"
#include "metrics/parts.h"
#include "options/check.h"
#include "pipeline/meter.h"
#include "pipeline/node_rules.h"
#include "pipeline/pipeline.h"
#include "pipeline/sized/checkpoints.h"
#include "pipeline/sized/sized_job.h"

namespace qfuse {
namespace folders {
namespace {

/// What names a node, a tensor or an input applies to the graphs that have it, of which there must be one.
std::vector<QuantizeOptions> options_by_graph(const Folder& folder, std::span<const GraphRole* const> roles,
                                              const QuantizeOptions& options) {
  std::vector<QuantizeOptions> all(roles.size(), options);
  if (roles.size() == 1 ||
      (options.include.empty() && options.nodes.empty() && options.tensors.empty() && options.input_shapes.empty()))
    return all;
  std::set<std::string> picked, present;
  for (std::size_t i = 0; i < roles.size(); ++i) {
    const Model model = folder.graph(roles[i]->file);
    const auto spare = [&](NodeSelector& selector) {
      selector.may_pick_none = true;
      if (pipeline::picks_a_node(ModelAccess::ir(model).graph(), selector)) picked.insert(selector.text);
    };
    std::ranges::for_each(all[i].include, spare);
    for (NodeRule& rule : all[i].nodes) spare(rule.nodes);
    const auto is_absent = [&](const std::string& name) {
      if (!name.empty() && !ModelAccess::ir(model).find_value(name)) return true;
      present.insert(name);
      return false;
    };
    std::erase_if(all[i].tensors, [&](const TensorRule& rule) { return is_absent(rule.name) && !rule.may_pick_none; });
    std::erase_if(all[i].input_shapes, [&](const auto& shape) { return is_absent(shape.first); });
  }
  const auto expect_picked = [&](const NodeSelector& selector) {
    if (!selector.may_pick_none && !picked.contains(selector.text))
      fail_input("\"{}\" picks no node in any graph", selector.text);
  };
  const auto expect_present = [&](const std::string& name) {
    if (!present.contains(name)) fail_input("no graph has a tensor named \"{}\"", name);
  };
  std::ranges::for_each(options.include, expect_picked);
  for (const NodeRule& rule : options.nodes) expect_picked(rule.nodes);
  for (const TensorRule& rule : options.tensors) {
    if (!rule.may_pick_none) expect_present(rule.name);
  }
  for (const auto& [name, shape] : options.input_shapes) expect_present(name);
  return all;
}

void check(const QuantizeOptions& options, bool has_data) {
  if (options.max_drop || options.metric || !options.labels.empty())
    fail_input("max-drop: it takes one graph's file, and not a folder");
  if (options.integer_io) fail_input("integer-io: what loads a folder feeds floats, so it takes one graph's file");
  options::check(pipeline::Settings(options, has_data), has_data);
}

class FolderJob {
 public:
  FolderJob(const Folder& folder, const QuantizeOptions& options)
      : folder_(folder), layout_(layout_of(folder)), options_(options), result_(FolderAccess::contents(folder)) {
    for (const GraphRole& role : layout_.graphs()) {
      if (role.is_quantized) {
        report_.skipped.push_back(role.file);
      } else {
        roles_.push_back(&role);
      }
    }
    if (roles_.empty()) fail_input("{}: all its graphs are quantized already", result_.name);
    // Those that take a whole text lead, since each of their runs shows the most, but a size is for what is loaded.
    std::ranges::stable_sort(roles_, {}, [&](const GraphRole* role) {
      return std::tuple(options.max_size && !is_loaded(*role), role->is_decoder, !role->starts, role->continues);
    });
    by_graph_ = io::at_path(result_.name, [&] { return options_by_graph(folder, roles_, options); });
    if (options.max_size && layout_.whole && roles_.size() > 1) share_size();
  }

  Deadline corpus_deadline() const { return deadline_.part(amounts::kCorpusTime); }

  /// Merely reading samples takes next to no time.
  Progress corpus_progress(bool generates) {
    share_done_ = generates ? amounts::kCorpusTime : 0;
    return pipeline::metered_evenly(options_, 0, share_done_);
  }

  FolderResult run(const Corpus* corpus) && {
    if (corpus) expect_use_for(*corpus);
    for (std::size_t i = 0; i < roles_.size(); ++i) add_graph(*roles_[i], by_graph_[i], share_of_rest(i), corpus);
    if (corpus) measure(*corpus);
    pipeline::remove_checkpoints(options_.work_folder);
    result_.layout = std::make_shared<LazyLayout>();
    return {FolderAccess::wrap(std::move(result_)), std::move(report_)};
  }

 private:
  /// A generator's other graphs are alternatives to some of these. Of other models, each graph stands alone.
  bool is_loaded(const GraphRole& role) const {
    return !layout_.whole || &role == layout_.encoder || &role == layout_.first || &role == layout_.later;
  }

  /// The decoders come last, and the first of them does the work for all.
  double share_of_rest(std::size_t index) const {
    const std::span rest = std::span(roles_).subspan(index);
    const auto others = std::ranges::count(rest, false, &GraphRole::is_decoder);
    return amounts::kGraphsTime / static_cast<double>(others + (rest.back()->is_decoder ? 1 : 0));
  }

  void share_size() {
    double loaded = 0;
    for (std::size_t i = 0; i < roles_.size(); ++i) {
      const GraphRole& role = *roles_[i];
      shares_of_size_[&role] = size_at_4_bits(folder_.graph(role.file), pipeline::Settings(by_graph_[i], true));
      loaded += is_loaded(role) ? shares_of_size_[&role] : 0;
    }
    for (auto& [role, share] : shares_of_size_) share /= loaded;
  }

  void expect_use_for(const Corpus& corpus) const {
    if (std::ranges::all_of(roles_, [&](const GraphRole* role) { return corpus.missing_input(*role).has_value(); })) {
      fail_input("{}: no graph can run on this data: {} needs \"{}\"", result_.name, roles_[0]->file,
                 corpus.missing_input(*roles_[0]).value_or(""));
    }
  }

  void add_graph(const GraphRole& role, const QuantizeOptions& options, double share, const Corpus* corpus) {
    const std::optional<std::string> missing = corpus ? corpus->missing_input(role) : std::nullopt;
    pipeline::Settings settings(options, corpus && !missing);
    settings.feeds_generator = layout_.encoder && !role.is_decoder && role.gives(kHiddenStates);
    if (shares_of_size_.contains(&role)) settings.share_of_size = shares_of_size_.at(&role);
    settings.deadline = deadline_.part(share);
    const double begin = std::exchange(share_done_, share_done_ + share * (1 - share_done_));
    settings.progress = pipeline::metered(options, begin, share_done_, role.file + ": ");
    const Model model = folder_.graph(role.file);
    GraphReport graph{role.file};
    std::optional<QuantizeResult> result;
    if (missing) {
      report_.warnings.push_back(
          text("{}: the data has no \"{}\", so it is quantized without data.", role.file, *missing));
      on_model(model, [&] { options::check(settings, false); });
    }
    if (!corpus || missing) result = quantize_without_data(model, settings);
    if (!result) graph.shares_weights = (result = quantize_like(model, settings, precedent_)).has_value();
    if (graph.shares_weights && options.max_size && is_loaded(role) && excess_bytes(result->model, settings) > 0) {
      graph.shares_weights = false;
      result.reset();
    }
    if (!result) result = lead(role, model, settings, *corpus);
    graph.report = std::move(result->report);
    report_.acceptable &= graph.report.acceptable;
    for (const std::string& warning : graph.report.warnings)
      report_.warnings.push_back(text("{}: {}", role.file, warning));
    result_.quantized.insert_or_assign(role.file, result->model);
    report_.graphs.push_back(std::move(graph));
  }

  QuantizeResult lead(const GraphRole& role, const Model& model, const pipeline::Settings& settings,
                      const Corpus& corpus) {
    const bool needs_ranges = settings.mode == Mode::calibrated && !settings.allows_dynamic();
    std::vector<std::size_t> places;
    const auto data = corpus.open(role, model, needs_ranges ? Corpus::Feeding::steps : Corpus::Feeding::whole, &places);
    precedent_.fitted_samples.clear();
    QuantizeResult result = quantize_with_data(model, settings, *data, &precedent_);
    for (const std::size_t sample : precedent_.fitted_samples) fitted_.insert(places.at(sample));
    return result;
  }

  void measure(const Corpus& corpus) {
    report_.samples = corpus.size();
    report_.held_out = fitted_.size() < corpus.size();
    std::vector<std::size_t> samples(corpus.size());
    std::iota(samples.begin(), samples.end(), 0);
    std::erase_if(samples, [&](std::size_t sample) { return report_.held_out && fitted_.contains(sample); });
    // With fixed shapes, a decoder takes no texts of other lengths.
    if (layout_.whole && !options_.input_shapes.empty()) return;
    const TaskJudge judge(folder_, layout_, corpus, options_.run, pipeline::metered_evenly(options_, share_done_, 1));
    report_.task = judge.measure([&](const GraphRole& role) { return result_.quantized.at(role.file); }, samples,
                                 deadline_.has_cut() ? amounts::kHastilyMeasuredTokens : amounts::kMeasuredTokens);
    if (!report_.task.generation) return;
    const double divergence = report_.task.generation->divergence, db = metrics::divergence_db(divergence);
    const double bar_db = pipeline::Settings(options_, true).bar_db();
    report_.acceptable &= db >= options_.min_sqnr.value_or(pipeline::policy::kLeastDb);
    if (db >= bar_db) return;
    report_.warnings.push_back(text(
        "The predictions diverge by {:.4f}, which counts as {:.1f} dB, under {} dB. Check the model's texts before "
        "you use it.",
        divergence, db, bar_db));
  }

  const Folder& folder_;
  const Layout& layout_;
  const QuantizeOptions& options_;
  Deadline deadline_{options_.time_limit};
  double share_done_ = 0;
  FolderAccess::Contents result_;
  std::vector<const GraphRole*> roles_;
  std::vector<QuantizeOptions> by_graph_;
  std::map<const GraphRole*, double> shares_of_size_;
  pipeline::Precedent precedent_;
  std::set<std::size_t> fitted_;  // the samples
  FolderReport report_;
};

}  // namespace
}  // namespace folders

FolderResult quantize(const Folder& folder, DataSource& data, const QuantizeOptions& options) {
  folders::check(options, true);
  folders::FolderJob job(folder, options);
  const folders::Layout& layout = folders::layout_of(folder);
  data::TimedSource in_time(data, job.corpus_deadline());
  const folders::Corpus corpus(folder, layout, in_time, options.run, job.corpus_progress(layout.encoder != nullptr));
  return std::move(job).run(&corpus);
}

FolderResult quantize(const Folder& folder, const QuantizeOptions& options) {
  const folders::Layout& layout = folders::layout_of(folder);
  const bool writes_text = layout.whole && !layout.encoder && options.effort != Effort::fast;
  folders::check(options, writes_text);
  folders::FolderJob job(folder, options);
  if (!writes_text) return std::move(job).run(nullptr);
  const folders::Corpus corpus(folder, layout, options.run, job.corpus_deadline(), job.corpus_progress(true));
  FolderResult result = std::move(job).run(&corpus);
  result.report.wrote_own_text = true;
  return result;
}

}  // namespace qfuse
