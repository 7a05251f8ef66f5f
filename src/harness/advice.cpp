#include "harness/advice.h"

#include "metrics/deviation.h"
#include "qdq/op_table.h"

namespace qfuse::harness {
namespace {

using Names = std::vector<std::string>;

/// Keeps the first of each.
void drop_repeats(Names& names, std::unordered_set<std::string> seen = {}) {
  Names kept;
  for (std::string& name : names) {
    if (seen.insert(name).second) kept.push_back(std::move(name));
  }
  names = std::move(kept);
}

void add_once(Names& names, const Names& more) {
  if (more.empty()) return;
  names.insert(names.end(), more.begin(), more.end());
  drop_repeats(names);
}

/// Whether the main job would round a tensor for this node's sake.
bool computes_on_integers(const ir::Node* node) {
  const qdq::OpSpec* row = node ? qdq::find_spec(*node) : nullptr;
  return row && (row->role == qdq::Role::layer || row->role == qdq::Role::arithmetic);
}

Names integer_readers(const ir::Value& tensor, const NodeSet& spared) {
  Names names;
  for (ir::Values pending{&tensor}; !pending.empty();) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    for (const ir::Use& use : value ? value->uses() : std::vector<ir::Use>{}) {
      if (spared.contains(use.node)) continue;
      if (computes_on_integers(use.node)) names.push_back(use.node->display_name());
      if (passes_values_on(use.node) && use.index == 0)
        std::ranges::copy(use.node->outputs(), std::back_inserter(pending));
    }
  }
  drop_repeats(names);
  return names;
}

/// A tensor stays float once no reader wants integers. A convolution rounds its result regardless.
Names nodes_that_round(const ir::Value& tensor, const NodeSet& spared) {
  Names names = integer_readers(tensor, spared);
  const ir::Node* producer = tensor.producer();
  while (passes_values_on(producer)) producer = producer->input(0)->producer();
  if (computes_on_integers(producer) && (names.empty() || producer->op().starts_with("Conv")))
    names.insert(names.begin(), producer->display_name());
  return names;
}

std::string option_words(std::string_view option, const Names& names) {
  std::string words;
  for (const std::string& name : names)
    words += text(" {}{}{}", option, name.starts_with('-') ? "=" : " ", shell_quoted(name));
  return words;
}

}  // namespace

std::vector<Remedy> remedies_for(const Layer& layer, const Links& links, const LayerError& error) {
  constexpr double kHalfPowerDb = 3;
  std::vector<Remedy> remedies;
  // A layer that was not traced has only its share of the whole.
  if (!error.weights_alone_sqnr_db && !error.rounding_alone_sqnr_db && !layer.repeats)
    remedies.push_back({metrics::noise_ratio(error.alone_sqnr_db)});
  if (error.weights_alone_sqnr_db) {
    Remedy& remedy = remedies.emplace_back(Remedy{metrics::noise_ratio(*error.weights_alone_sqnr_db)});
    // A dynamic layer rounds its input too, and that is at fault if the weights are much better than the result.
    const bool input_at_fault = links.at(layer.computed).origin.dynamic &&
                                error.weight_sqnr_db.value_or(0) > error.local_sqnr_db + kHalfPowerDb;
    if (layer.node) (input_at_fault ? remedy.relax : remedy.exclude).push_back(layer.node->display_name());
  }
  if (error.rounding_alone_sqnr_db && !layer.repeats) {
    remedies.push_back({metrics::noise_ratio(*error.rounding_alone_sqnr_db),
                        nodes_that_round(*links.at(&layer.result()).reference, layer.spared.nodes)});
  }
  return remedies;
}

Advice advise(std::vector<Remedy> remedies) {
  constexpr std::size_t kEnoughNames = 20;
  constexpr double kBarDb = 20, kNegligibleDb = 60;
  std::ranges::stable_sort(remedies, std::greater(), &Remedy::noise);
  double total = 0, passed = 0, removed = 0;
  for (const Remedy& remedy : remedies) total += remedy.noise;
  if (total < metrics::noise_ratio(kNegligibleDb)) return {};

  Advice advice;
  for (const Remedy& remedy : remedies) {
    if (total - passed <= std::min(total / 2, metrics::noise_ratio(kBarDb))) break;
    if (advice.relax.size() + advice.exclude.size() >= kEnoughNames) break;
    add_once(advice.relax, remedy.relax);
    add_once(advice.exclude, remedy.exclude);
    passed += remedy.noise;
    if (!remedy.relax.empty() || !remedy.exclude.empty()) removed += remedy.noise;
  }
  drop_repeats(advice.relax, {advice.exclude.begin(), advice.exclude.end()});
  advice.options = (option_words("--relax", advice.relax) + option_words("--exclude", advice.exclude)).erase(0, 1);
  advice.damage_percent = 100 * removed / total;
  return advice;
}

std::string shell_quoted(std::string_view word) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:@+,";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) return std::string(word);
  // A control character must not reach the terminal as it is. Only $'...' has escapes.
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7F; };
  const bool escapes = std::ranges::any_of(word, is_control);
  std::string quoted = escapes ? "$'" : "'";
  for (const char letter : word) {
    if (escapes && (is_control(letter) || letter == '\'' || letter == '\\')) {
      quoted += text("\\{:03o}", static_cast<int>(letter));
    } else {
      quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
    }
  }
  return quoted + "'";
}

}  // namespace qfuse::harness
