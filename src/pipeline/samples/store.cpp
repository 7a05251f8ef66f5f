#include "pipeline/samples/store.h"

#include <limits>
#include <set>

#include "pipeline/guard/policy.h"

namespace qfuse::pipeline {

/// Each halving keeps one of two neighbours, by chance: every other sample could be every other class.
bool SampleStore::survives(std::size_t place) const {
  for (std::size_t halving = 0; halving < halvings_; ++halving) {
    if ((place >> halving & 1) != (scrambled(halving, place >> (halving + 1)) & 1)) return false;
  }
  return true;
}

StoredSample SampleStore::stored(const Visit& visit) {
  // A source may fill the same buffer again for its next sample.
  const auto put_copies = [&](const std::vector<Tensor>& tensors) {
    calibrate::Spooled handles(tensors.size());
    std::ranges::transform(tensors, handles.begin(), [&](const Tensor& tensor) { return spool_.put_copy(tensor); });
    return handles;
  };
  return {put_copies(visit.inputs), put_copies(visit.results), visit.powers, visit.labels};
}

void SampleStore::offer(const Visit& visit) {
  constexpr std::size_t kMostBytes = std::size_t{2} << 30, kFewestKept = 8;
  const std::size_t place = offered_++;
  if (!survives(place)) return;
  std::size_t bytes = 1;
  for (const Tensor& input : visit.inputs) bytes += input.byte_size();
  if (samples_.size() >= std::clamp(kMostBytes / bytes, kFewestKept, capacity_)) {
    ++halvings_;
    std::erase_if(samples_, [&](const StoredSample& sample) { return !survives(sample.place); });
    if (!survives(place)) return;
  }
  StoredSample& sample = samples_.emplace_back(stored(visit));
  sample.place = place;
  sample.scene = visit.scene;
  sample.index = visit.index;
}

void SampleStore::assign_roles(bool holds_out) {
  std::vector<StoredSample*> distinct, copies;
  std::set<std::size_t> scenes;
  for (StoredSample& sample : samples_) (scenes.insert(sample.scene).second ? distinct : copies).push_back(&sample);
  if (distinct.size() < policy::kFewestSamples) return;
  for (StoredSample* sample : copies) sample->role = StoredSample::Role::copy;
  if (!holds_out) return;
  const std::size_t stride =
      distinct.size() > policy::kManySamples ? policy::kHoldOutStrideOfMany : policy::kHoldOutStride;
  const std::size_t run = std::max<std::size_t>(distinct.size() / stride / policy::kHeldOutRuns, 1);
  for (std::size_t index = 0; index < distinct.size(); ++index) {
    if (index / run % stride == stride / 2) distinct[index]->role = StoredSample::Role::held_out;
  }
}

void SampleStore::add_variant(const Visit& visit, Condition condition, const StoredSample& original) {
  const auto next = std::ranges::upper_bound(samples_, original.place, {}, &StoredSample::place);
  StoredSample& variant = *samples_.insert(next, stored(visit));
  variant.condition = condition;
  variant.role = original.role;
  variant.place = original.place;
}

SampleStore::Samples SampleStore::where(FunctionRef<bool(const StoredSample&)> is_chosen) const {
  Samples chosen;
  for (const StoredSample& sample : samples_) {
    if (is_chosen(sample)) chosen.push_back(&sample);
  }
  return chosen;
}

SampleStore::Samples SampleStore::given(StoredSample::Role role) const {
  return where([&](const StoredSample& sample) { return sample.condition == Condition::given && sample.role == role; });
}

std::vector<calibrate::Spooled> SampleStore::inputs_for(StoredSample::Role role) const {
  std::vector<calibrate::Spooled> inputs;
  for (const StoredSample& sample : samples_) {
    if (sample.role == role) inputs.push_back(sample.inputs);
  }
  return inputs;
}

bool SampleStore::has_sparse_results() const {
  const Samples all = where([](const StoredSample& sample) {
    return sample.condition == Condition::given && sample.role != StoredSample::Role::copy;
  });
  const double few = std::min(policy::kFewTellingSamples, static_cast<double>(all.size()) / policy::kFewTellingSamples);
  for (std::size_t part = 0; !all.empty() && part < all[0]->powers.size(); ++part) {
    double sum = 0, squares = 0;
    for (const StoredSample* sample : all) {
      sum += sample->powers[part];
      squares += sample->powers[part] * sample->powers[part];
    }
    if (sum * sum < few * squares) return true;  // Kish's effective number
  }
  return false;
}

std::vector<double> SampleStore::mean_powers(Condition condition) const {
  const Samples chosen = where([&](const StoredSample& sample) { return sample.condition == condition; });
  std::vector<double> means(samples_.front().powers.size());
  for (const StoredSample* sample : chosen) {
    for (std::size_t part = 0; part < means.size(); ++part)
      means[part] += sample->powers[part] / static_cast<double>(chosen.size());
  }
  return means;
}

SampleStore::Samples SampleStore::most_informative(std::size_t count) const {
  const Samples all = where([](const StoredSample& sample) { return sample.role != StoredSample::Role::copy; });
  std::map<Condition, std::vector<double>> means;
  std::multimap<double, std::size_t, std::greater<>> by_strength;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const StoredSample& sample = *all[index];
    if (!means.contains(sample.condition)) means[sample.condition] = mean_powers(sample.condition);
    double strength = 0;
    for (std::size_t part = 0; part < sample.powers.size(); ++part)
      strength = std::max(strength,
                          sample.powers[part] / (means[sample.condition][part] + std::numeric_limits<double>::min()));
    by_strength.emplace(strength, index);
  }
  std::set<std::size_t> indices;
  for (std::size_t i = 0, spread = std::min((count + 1) / 2, all.size()); i < spread; ++i)
    indices.insert(spread_place(0, i, spread, all.size()));
  for (auto next = by_strength.begin(); next != by_strength.end() && indices.size() < count; ++next)
    indices.insert(next->second);
  Samples chosen;
  chosen.reserve(indices.size());
  for (const std::size_t index : indices) chosen.push_back(all[index]);
  return chosen;
}

}  // namespace qfuse::pipeline
