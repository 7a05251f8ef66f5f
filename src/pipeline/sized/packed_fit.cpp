#include "pipeline/sized/packed_fit.h"

#include <numeric>

#include "calibrate/fit/block_fit.h"
#include "core/convert.h"
#include "core/element_type.h"
#include "pipeline/fingerprint.h"
#include "pipeline/sized/budget.h"
#include "pipeline/sized/checkpoints.h"

namespace qfuse::pipeline {
namespace {

using Tensors = Checkpoints::Tensors;

std::uint64_t checkpoint_key(const FloatModel& source, const Settings& settings, std::span<const SizedMatrix> matrices,
                             double bytes, const Survey& survey) {
  constexpr int kLayoutVersion = 1;
  std::uint64_t key = kLayoutVersion;
  const auto add = [&](std::string_view letters) { key = scrambled(key, std::hash<std::string_view>{}(letters)); };
  add(text("{} {} {} {} {}", fingerprint_of(source.model), bytes, static_cast<int>(settings.effort),
           listed(allowed_bits(settings)), kernels::find_isa(settings.run.isa).name));
  for (const SizedMatrix& matrix : matrices) {
    for (const ir::Node* node : matrix.readers()) add(node->display_name() + listed(matrix.block_sizes));
  }
  for (const StoredSample* sample : survey.samples().where([](const StoredSample&) { return true; })) {
    for (const Tensor& input : get_all(sample->inputs)) {
      add(listed(input.shape()));
      if (bits_of(input.type()) > 0) add({reinterpret_cast<const char*>(input.bytes()), input.byte_size()});
    }
  }
  return key;
}

void find_sensitivities(Survey& survey, std::span<SizedMatrix> matrices, Checkpoints& checkpoints) {
  const std::optional<Tensors> saved = checkpoints.load("sensitivity");
  if (!saved) measure_sensitivities(survey, matrices);
  Tensors tensors;
  for (SizedMatrix& matrix : matrices) {
    auto& [inputs, means, outputs, peaks, gathered] = matrix.sensitivity;
    for (std::vector<float>* sums : {&inputs, &means, &outputs, &peaks, &gathered}) {
      const std::string name = std::to_string(tensors.size());
      if (saved) *sums = to_vector<float>(saved->at(name));
      tensors[name] = vector_tensor(*sums);
    }
  }
  if (!saved) checkpoints.save("sensitivity", tensors);
}

/// A tied table's rows are also looked up, and there no other column can take up an error.
std::vector<float> other_use_of(const MatrixSensitivity& sensitivity) {
  const std::vector<float>& inputs = sensitivity.inputs;
  const double mean = std::reduce(inputs.begin(), inputs.end(), 0.0) / static_cast<double>(inputs.size());
  std::vector<float> use = mean > 0 && std::isfinite(mean) ? sensitivity.gathered : std::vector<float>{};
  for (float& each : use) each = static_cast<float>(each / mean);
  return use;
}

void choose_parts(const SizedMatrix& matrix, const MatrixForms::Parts& parts, Recipe& recipe) {
  for (const ir::Node* node : matrix.readers()) {
    qdq::NodeChoice& choice = recipe.choices[node->display_name()];
    choice.parts = parts;
    choice.weights.reset();
  }
}

/// Goes through the layers that the samples reach, in their order, for as long as there is time.
class PackedFit {
 public:
  PackedFit(const ir::Model& as_run, const Settings& settings, std::span<const SizedMatrix> matrices, Budget& budget,
            calibrate::BlockFit& fit, Checkpoints& checkpoints, Recipe& recipe)
      : settings_(settings),
        matrices_(matrices),
        budget_(budget),
        fit_(fit),
        checkpoints_(checkpoints),
        recipe_(recipe) {
    std::unordered_map<std::string, std::size_t> matrix_of;
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      for (const ir::Node* layer : matrices[i].layers) matrix_of[layer->display_name()] = i;
    }
    for (const qdq::Layer& layer : qdq::find_layers(as_run.graph())) {
      const auto found = matrix_of.find(layer.name());
      if (found != matrix_of.end() && &layer.node->graph() == &as_run.graph())
        turns_.push_back({layer.name(), found->second});
    }
  }

  bool reaches(std::size_t matrix) const { return std::ranges::count(turns_, matrix, &Turn::matrix) > 0; }

  /// Returns how many layers came from checkpoints.
  std::size_t run() {
    const std::size_t resumed = resume();
    const Deadline deadline = settings_.deadline.part(policy::kFitTime);
    for (std::size_t turn = resumed, last_saved = resumed; turn < turns_.size(); ++turn) {
      constexpr std::size_t kLongestBlock = 16;  // layers
      if (turn > resumed && (fit_.ends_block(turns_[turn - 1].layer) || turn - last_saved >= kLongestBlock) &&
          checkpoints_.is_due())
        save(last_saved = turn);
      if (!deadline.allows()) {
        turns_.resize(turn);
        break;
      }
      if (settings_.progress) settings_.progress("Fitting weights", turn, turns_.size());
      take(turn, nullptr);
    }
    if (resumed < turns_.size()) save(turns_.size());
    return resumed;
  }

 private:
  struct Turn {
    std::string layer;
    std::size_t matrix;
  };

  /// A matrix is fitted for its first layer, and then serves the others.
  void take(std::size_t turn, const Tensors* saved) {
    const auto& [layer, index] = turns_[turn];
    const SizedMatrix& matrix = matrices_[index];
    if (!recipe_.weights.contains(layer)) {
      const auto name = [&](std::size_t part, const char* what) { return text("{} {} {}", turn, part, what); };
      const std::vector<float> shares = saved ? to_vector<float>(saved->at(name(0, "shares")))
                                              : fit_.observe(layer, other_use_of(matrix.sensitivity));
      const MatrixForms::Parts parts = budget_.decide(index, shares);
      formats::PartedWeight weight = saved ? formats::PartedWeight{} : fit_.fit(parts);
      for (std::size_t i = 0; saved && i < parts.size(); ++i) {
        const auto part = formats::BlockedWeight::adopt(parts[i].channels, matrix.by_channel().columns, parts[i].format,
                                                        saved->at(name(i, "codes")), saved->at(name(i, "scales")),
                                                        &saved->at(name(i, "zero_points")));
        if (!part) fail_input("work-folder: the checkpoints in {} do not fit this job", settings_.work_folder);
        weight.push_back(part->stored_like(matrix.values));
      }
      for (std::size_t i = 0; !saved && i < parts.size(); ++i) {
        unsaved_.insert({{name(i, "codes"), weight[i].codes()},
                         {name(i, "scales"), weight[i].scales()},
                         {name(i, "zero_points"), *weight[i].zero_points()},
                         {name(0, "shares"), vector_tensor(shares)}});
      }
      choose_parts(matrix, parts, recipe_);
      for (const ir::Node* node : matrix.layers)
        recipe_.weights.insert_or_assign(node->display_name(), qdq::LayerPlan{weight});
    }
    fit_.replace(layer, std::get<formats::PartedWeight>(recipe_.weights.at(layer).weight));
  }

  /// Each stretch's weights are written once. The state comes last, and says where the stretches end.
  void save(std::size_t turn) {
    Tensors state = turn < turns_.size() ? fit_.state_before(turns_[turn].layer) : Tensors{};
    // No file holds a sequence, so a later stretch takes these weights along.
    if (std::ranges::any_of(state, [](const auto& each) { return bits_of(each.second.type()) == 0; })) return;
    checkpoints_.save(std::to_string(ends_.size()), std::exchange(unsaved_, {}));
    ends_.push_back(static_cast<std::int64_t>(turn));
    state[kEnds] = vector_tensor(ends_);
    checkpoints_.save("state", state);
  }

  std::size_t resume() {
    std::optional<Tensors> state = checkpoints_.load("state");
    if (!state) return 0;
    ends_ = to_vector<std::int64_t>(state->at(kEnds));
    state->erase(kEnds);
    std::size_t turn = 0;
    for (std::size_t stretch = 0; stretch < ends_.size(); ++stretch) {
      const std::optional<Tensors> saved = checkpoints_.load(std::to_string(stretch));
      if (!saved) fail_input("work-folder: {} lacks a checkpoint; remove it to start again", settings_.work_folder);
      while (std::cmp_less(turn, ends_[stretch])) take(turn++, &*saved);
    }
    fit_.restore(*state);
    return turn;
  }

  static constexpr char kEnds[] = "ends";

  const Settings& settings_;
  std::span<const SizedMatrix> matrices_;
  Budget& budget_;
  calibrate::BlockFit& fit_;
  Checkpoints& checkpoints_;
  Recipe& recipe_;
  std::vector<Turn> turns_;
  Tensors unsaved_;
  std::vector<std::int64_t> ends_;
};

}  // namespace

std::size_t pack_matrices(const FloatModel& source, const Settings& settings, std::span<SizedMatrix> matrices,
                          double bytes, Survey* survey, calibrate::Spool& spool, Recipe& recipe) {
  const bool fits = survey && settings.effort != Effort::fast;
  // A later job without a limit must not take up what depended on the clock.
  const bool keeps_work = fits && !settings.work_folder.empty() && !settings.time_limit;
  Checkpoints checkpoints(keeps_work ? settings.work_folder : "",
                          keeps_work ? checkpoint_key(source, settings, matrices, bytes, *survey) : 0);
  if (survey) find_sensitivities(*survey, matrices, checkpoints);
  Budget budget(matrices, settings, bytes, fits);
  if (!fits) {
    for (std::size_t i = 0; i < matrices.size(); ++i) choose_parts(matrices[i], budget.decide(i), recipe);
    return 0;
  }
  const ir::Model as_run = survey->as_run(source.model);
  const std::vector<calibrate::Spooled> samples =
      spread_of(survey->samples().for_fitting(), survey->affordable(policy::kPackingSamples));
  calibrate::BlockFit fit(as_run, samples, spool, survey->engine(), settings.effort == Effort::best);
  PackedFit steps(as_run, settings, matrices, budget, fit, checkpoints, recipe);
  const std::size_t resumed = steps.run();
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (!steps.reaches(i)) choose_parts(matrices[i], budget.decide(i), recipe);
  }
  return resumed;
}

}  // namespace qfuse::pipeline
