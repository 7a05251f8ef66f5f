#include "harness/matching.h"

#include <deque>
#include <ranges>

#include "harness/weight_error.h"
#include "ir/op_facts.h"
#include "ir/queries.h"
#include "metrics/deviation.h"
#include "qdq/dynamic.h"
#include "qdq/quantizer_nodes.h"

namespace qfuse::harness {
namespace {

constexpr double kExactDb = 80;      // float rounding, and no more
constexpr double kSureDb = 20;       // below it, a match has to prove itself at the outputs
constexpr double kLikelyDb = 6;      // below it, only a name can suggest a match
constexpr double kMapGainDb = 6;     // what a channel map must explain to be considered
constexpr double kPlainGainDb = 15;  // what the rounding of weights seldom explains
constexpr double kClearDb = 1;       // a difference at the outputs that is not chance

constexpr std::size_t kMostVisited = 300;  // of the values around one, however wide the graph is

struct Option {
  const ir::Value* reference;
  bool named;
  double bonus_db;  // settles the choice among tensors that are nearly the same
};

struct Match {
  Option option;
  ChannelMap map;
  double sqnr_db;

  double score() const { return std::min(sqnr_db, kExactDb) + option.bonus_db; }
};

bool rounds_its_input(const ir::Node& node) { return node.op().starts_with("DynamicQuantize"); }

/// Where a quantizer has taken the place of the clamp that reads `value`, that clamp's result.
const ir::Value* behind_absorbed_clamp(const ir::Value* value, const Quantizer& quantizer, const ChannelMap& map) {
  const ir::Node* reader = value->sole_consumer();
  const std::optional<Range> bounds = reader ? ir::clamp_bounds(*reader) : std::nullopt;
  if (!bounds || !quantizer.range || !quantizer.params) return value;
  const float step = quantizer.params->scale();
  const bool within =
      quantizer.range->min >= bounds->min - step && (quantizer.range->max <= bounds->max + step || !map.is_identity());
  return within ? reader->output() : value;
}

class Matcher {
 public:
  Matcher(Interpreter& reference, Simulation& candidate, std::span<const std::vector<Tensor>> samples)
      : reference_(reference), candidate_(candidate), trials_left_(candidate.interpreter().affordable_runs() / 2) {
    for (const std::vector<Tensor>& inputs : samples)
      runs_.push_back({reference.run(inputs), candidate.interpreter().start(inputs)});
    for (std::size_t i = 0; i < candidate.graph().inputs().size(); ++i)
      links_[candidate.graph().inputs()[i]] = {reference.graph().inputs()[i]};
    for (const ir::Node& node : candidate.graph().nodes()) {
      if (const ir::Value* peaks = node.output() ? qdq::token_peaks_of(*node.output()) : nullptr)
        add_steps_to(*peaks, *node.input(0));
    }
  }

  Links match() && {
    for (const ir::Node& node : candidate_.graph().nodes()) {
      for (Run& run : runs_) candidate_.interpreter().run(node, run.candidate);
      const Origin origin = origin_of(node);
      for (const ir::Value* output : node.outputs()) {
        if (output) settle(*output, origin);
      }
    }
    return std::move(links_);
  }

 private:
  struct Run {
    Trace reference;
    Trace candidate;
  };

  /// A row's peak is no tensor of the reference's, although it may be as even as a mask of its size.
  void add_steps_to(const ir::Value& value, const ir::Value& rows) {
    if (&value == &rows || !value.producer() ||
        !ir::is_any_of(*value.producer(), {"Max", "ReduceMax", "ReduceMin", "Mul", "Abs"}) ||
        !peak_steps_.insert(&value).second)
      return;
    for (const ir::Value* input : value.producer()->inputs()) {
      if (input) add_steps_to(*input, rows);
    }
  }

  void settle(const ir::Value& value, const Origin& origin) {
    const Quantizer* quantizer = candidate_.quantizer_ending_in(value.producer());
    const auto input = quantizer ? links_.find(&quantizer->input()) : links_.end();
    // A quantizer may leave nothing of its input, so its match follows from the graph.
    std::optional<Link> link =
        input == links_.end()
            ? search(value, origin)
            : Link{behind_absorbed_clamp(input->second.reference, *quantizer, input->second.map), input->second.map};
    if (!link) {
      unmatched_[&value] = origin;
      return;
    }
    for (Run& run : runs_) run.candidate[&value] = link->exact(run.candidate[&value], run.reference);
    links_[&value] = *std::move(link);
  }

  bool has_rounded_constants(const ir::Node& node) const {
    bool found = std::ranges::any_of(node.inputs(), [&](auto* input) { return candidate_.is_rounded_constant(input); });
    for (const auto& [name, subgraph] : node.subgraphs())
      ir::for_each_node(*subgraph, [&](const ir::Node& inner) { found = found || has_rounded_constants(inner); });
    return found;
  }

  Origin origin_of(const ir::Node& node) const {
    Origin origin{.lossy = qdq::is_dequantize(node), .dynamic = rounds_its_input(node)};
    const auto add_source = [&](const ir::Value* source) {
      if (origin.sources.size() < kMostVisited && std::ranges::count(origin.sources, source) == 0)
        origin.sources.push_back(source);
    };
    for (const ir::Value* operand : candidate_.interpreter().operands(node)) {
      if (links_.contains(operand)) add_source(operand);
      const auto earlier = unmatched_.find(operand);
      if (earlier == unmatched_.end()) continue;
      std::ranges::for_each(earlier->second.sources, add_source);
      if (node.is("Shape") || node.is("Size")) continue;
      origin.lossy |= earlier->second.lossy;
      origin.dynamic |= earlier->second.dynamic;
      if (!origin.peaks) origin.peaks = earlier->second.peaks;
      if (!origin.weighted) origin.weighted = earlier->second.weighted;
    }
    if (node.is("Mul") && std::ranges::count(node.inputs(), origin.peaks) > 0) origin.peaks = nullptr;
    if (const ir::Value* peaks = node.output() ? qdq::token_peaks_of(*node.output()) : nullptr) origin.peaks = peaks;
    if (!origin.weighted && has_rounded_constants(node)) origin.weighted = &node;
    origin.lossy |= origin.dynamic || origin.weighted != nullptr;
    return origin;
  }

  bool fits(const ir::Value* reference, const ir::Value& value) const {
    return std::ranges::all_of(runs_, [&](const Run& run) {
      const auto found = run.reference.find(reference);
      return found != run.reference.end() && found->second.type() == ElementType::float32 &&
             found->second.size() == run.candidate.at(&value).size();
    });
  }

  /// The reference's tensors of the right size that lie closest behind the sources, and the one of the same name.
  ir::Values nearby(const ir::Value& value, const Origin& origin) const {
    constexpr std::size_t kMostFound = 10;
    ir::Values found;
    std::deque<const ir::Value*> queue;
    std::unordered_set<const ir::Value*> seen;
    const auto visit = [&](const ir::Value* next) {
      if (next && seen.insert(next).second) queue.push_back(next);
    };
    for (const ir::Value* source : origin.sources) visit(links_.at(source).reference);
    for (; !queue.empty() && found.size() < kMostFound && seen.size() < kMostVisited; queue.pop_front()) {
      if (fits(queue.front(), value)) found.push_back(queue.front());
      for (const ir::Use& use : queue.front()->uses() | std::views::take(kMostVisited))
        std::ranges::for_each(use.node->outputs(), visit);
    }
    const ir::Value* namesake = reference_.model().find_value(value.name());
    if (fits(namesake, value) && std::ranges::count(found, namesake) == 0) found.push_back(namesake);
    return found;
  }

  /// The likeliest first.
  std::vector<Option> options_for(const ir::Value& value, const Origin& origin) const {
    std::vector<Option> options;
    const ir::Node& node = *value.producer();
    for (const ir::Value* reference : nearby(value, origin)) {
      const ir::Node* producer = reference->producer();
      const bool same_op = producer && producer->op() == node.op();
      const bool named = reference->name() == value.name() || (same_op && producer->name() == node.display_name());
      options.push_back({reference, named, (same_op ? 4.0 : 0.0) + (named ? 2.0 : 0.0)});
    }
    std::ranges::stable_sort(options, std::greater(), &Option::bonus_db);
    return options;
  }

  std::vector<TensorPair> pairs(const Option& option, const ir::Value& value) const {
    std::vector<TensorPair> result;
    result.reserve(runs_.size());
    for (const Run& run : runs_) result.push_back({run.reference.at(option.reference), run.candidate.at(&value)});
    return result;
  }

  /// As the tensor is, or under the map of one of its sources, which a Relu or a pool passes on.
  Match best_known(const std::vector<Option>& options, const ir::Value& value, const Origin& origin) const {
    Match best{options.front(), {}, -INFINITY};
    for (const Option& option : options) {
      const auto consider = [&](const ChannelMap& map) {
        Match match{option, map, sqnr_under(map, pairs(option, value))};
        if (match.score() > best.score()) best = std::move(match);
      };
      consider({});
      for (const ir::Value* source : origin.sources) {
        if (!links_.at(source).map.is_identity()) consider(links_.at(source).map);
      }
      if (best.sqnr_db >= kExactDb) break;
    }
    return best;
  }

  std::optional<Match> best_fitted(const std::vector<Option>& options, const ir::Value& value,
                                   const Origin& origin) const {
    constexpr std::size_t kMostTried = 3;
    std::optional<Match> best;
    // An integer layer's sums are a multiple of its result, but another one for each sample.
    const auto is_fit = [&](const Option& each) { return !origin.dynamic || each.reference->name() == value.name(); };
    for (const Option& option : options | std::views::filter(is_fit) | std::views::take(kMostTried)) {
      // What nothing has rounded is its match exactly, or else another tensor, such as the same one cut into blocks.
      const double least_db = origin.lossy || option.named ? kSureDb : kExactDb;
      const std::vector<TensorPair> tensors = pairs(option, value);
      std::optional<ChannelMap> map = fit_channel_map(tensors);
      if (!map || sqnr_under(*map, tensors) < least_db) continue;
      const ir::Node* node = option.reference->producer();
      if (node && has_scaled_bias(*node, *value.producer(), map->scales)) std::ranges::fill(map->shifts, 0.0F);
      Match match{option, *map, sqnr_under(*map, tensors)};
      if (!best || match.score() > best->score()) best = std::move(match);
    }
    return best;
  }

  /// The SQNR at the candidate's outputs if the value is replaced by its match or, without one, kept.
  double outcome_db(const ir::Value& value, const Match* match) {
    constexpr std::size_t kMostRuns = 2;
    metrics::OutputDeviation deviation;
    for (const Run& run : std::span(runs_).first(std::min(kMostRuns, runs_.size()))) {
      Trace changes;
      if (match)
        changes[&value] = Link{match->option.reference, match->map}.exact(run.candidate.at(&value), run.reference);
      deviation.add(reference_.outputs(run.reference),
                    candidate_.finish_without_rounding(*value.producer(), std::move(changes), run.candidate));
    }
    return deviation.sqnr_db();
  }

  /// A trial compares two outcomes. Once they are used up, the other evidence decides.
  bool take_trial() {
    if (trials_left_ == 0) return false;
    --trials_left_;
    return true;
  }

  /// Rounded weights can scale or shift a channel too. But a deliberate map shows in the stored weights, and later
  /// layers undo it, so that the outputs suffer if the tensor comes without it.
  bool is_deliberate(const ir::Value& value, const Origin& origin, const Match& fitted, const Match& known) {
    if (fitted.sqnr_db - known.sqnr_db < kMapGainDb) return false;
    const ir::Node* node = fitted.option.reference->producer();
    const std::optional<bool> stored =
        node && origin.weighted ? is_reparametrized(*node, *origin.weighted, candidate_) : std::nullopt;
    if (stored == false) return false;
    // After a rescaled tensor the weights differ in any case, so they prove nothing.
    const auto is_plain = [&](const ir::Value* source) { return links_.at(source).map.is_identity(); };
    const bool evident = !origin.lossy || fitted.sqnr_db - known.sqnr_db > kPlainGainDb ||
                         (stored && std::ranges::all_of(origin.sources, is_plain));
    if (!take_trial()) return evident;
    return outcome_db(value, &fitted) > outcome_db(value, &known) + (evident ? -kClearDb : kClearDb);
  }

  bool has_same_weights(const ir::Node* reference, const ir::Node& node) {
    return reference && reference->op() == node.op() && is_reparametrized(*reference, node, candidate_) == false &&
           weight_sqnr_db(*reference, node, candidate_, false) > kLikelyDb;
  }

  /// A tensor that is far from its match is the same one, damaged, if it comes from the same weights, or else if the
  /// outputs do not suffer from the swap.
  bool is_credible(const ir::Value& value, const Match& match, const Origin& origin) {
    if (match.sqnr_db >= kExactDb) return true;
    const bool hinted = match.option.bonus_db > 0;
    if (match.sqnr_db >= kSureDb && (origin.lossy || match.option.named)) return true;
    if (has_same_weights(match.option.reference->producer(), *value.producer())) return true;
    if (!match.option.named && !(origin.lossy && hinted) && match.sqnr_db < kLikelyDb) return false;
    if (!take_trial()) return match.option.named;
    return outcome_db(value, &match) >= outcome_db(value, nullptr) - (match.option.named ? kClearDb : 0);
  }

  std::optional<Link> search(const ir::Value& value, const Origin& origin) {
    if (origin.peaks || peak_steps_.contains(&value) || runs_[0].candidate.at(&value).type() != ElementType::float32)
      return std::nullopt;
    const std::vector<Option> options = options_for(value, origin);
    if (options.empty()) return std::nullopt;
    Match match = best_known(options, value, origin);
    const std::optional<Match> fitted = match.sqnr_db < kExactDb ? best_fitted(options, value, origin) : std::nullopt;
    if (fitted && is_deliberate(value, origin, *fitted, match)) {
      match = *fitted;
    } else if (!is_credible(value, match, origin)) {
      return std::nullopt;
    }
    Link link{match.option.reference, std::move(match.map), origin};
    link.origin.lossy |= match.sqnr_db < kExactDb;
    return link;
  }

  Interpreter& reference_;
  Simulation& candidate_;
  std::size_t trials_left_;
  std::vector<Run> runs_;
  Links links_;
  std::unordered_map<const ir::Value*, Origin> unmatched_;
  std::unordered_set<const ir::Value*> peak_steps_;
};

}  // namespace

Tensor Link::exact(const Tensor& own, const Trace& reference_trace) const {
  const Tensor& wanted = reference_trace.at(reference);
  return wanted.size() == own.size() && wanted.type() == own.type() ? map.forward(wanted, own.shape()) : own;
}

Links match_tensors(Interpreter& reference, Simulation& candidate, std::span<const std::vector<Tensor>> samples) {
  return Matcher(reference, candidate, samples).match();
}

}  // namespace qfuse::harness
