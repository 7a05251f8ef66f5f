#include "pipeline/sample_store.h"

#include <limits>
#include <set>

#include "core/sequence.h"
#include "pipeline/guard/policy.h"

namespace qfuse::pipeline {

void SampleStore::offer(const std::vector<Tensor>& inputs, std::vector<double> powers, std::vector<std::int64_t> labels,
                        const std::vector<Tensor>& results) {
  constexpr std::size_t kMostBytes = std::size_t{2} << 30;
  if (offered_++ % stride_ != 0) return;
  std::size_t bytes = 1;
  for (const Tensor& input : inputs) bytes += input.byte_size();
  if (samples_.size() >= std::clamp(kMostBytes / bytes, policy::kFewestSamples, capacity_)) {
    std::size_t index = 0;
    std::erase_if(samples_, [&](const StoredSample&) { return index++ % 2 == 1; });
    stride_ *= 2;
    if ((offered_ - 1) % stride_ != 0) return;
  }
  // A source may fill the same buffer again for its next sample.
  const auto put_copies = [&](std::vector<Tensor> tensors) {
    std::ranges::transform(tensors, tensors.begin(), deep_copy);
    return put_all(spool_, std::move(tensors));
  };
  samples_.push_back({put_copies(inputs), put_copies(results), std::move(powers), std::move(labels)});
}

bool SampleStore::is_held_out(std::size_t index) const {
  const std::size_t stride =
      samples_.size() > policy::kManySamples ? policy::kHoldOutStrideOfMany : policy::kHoldOutStride;
  return holds_out_ && samples_.size() >= policy::kFewestSamples && index % stride == stride / 2;
}

std::vector<calibrate::Spooled> SampleStore::for_fitting(Side side) const {
  std::vector<calibrate::Spooled> chosen;
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    if (!is_held_out(index)) chosen.push_back(samples_[index].*side);
  }
  return chosen;
}

std::vector<calibrate::Spooled> SampleStore::held_out(Side side) const {
  std::vector<calibrate::Spooled> chosen;
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    if (is_held_out(index)) chosen.push_back(samples_[index].*side);
  }
  return chosen;
}

std::vector<calibrate::Spooled> SampleStore::most_informative(std::size_t count) const {
  const std::size_t size = samples_.size(), parts = samples_[0].powers.size();
  std::vector<double> totals(parts, std::numeric_limits<double>::min());
  for (const StoredSample& sample : samples_)
    std::ranges::transform(totals, sample.powers, totals.begin(), std::plus());
  std::multimap<double, std::size_t, std::greater<>> by_strength;
  for (std::size_t index = 0; index < size; ++index) {
    double strength = 0;
    for (std::size_t part = 0; part < parts; ++part)
      strength = std::max(strength, samples_[index].powers[part] / totals[part]);
    by_strength.emplace(strength, index);
  }
  std::set<std::size_t> indices;
  for (std::size_t i = 0, spread = std::min((count + 1) / 2, size); i < spread; ++i) indices.insert(i * size / spread);
  for (auto next = by_strength.begin(); next != by_strength.end() && indices.size() < count; ++next)
    indices.insert(next->second);
  std::vector<calibrate::Spooled> chosen;
  chosen.reserve(indices.size());
  for (const std::size_t index : indices) chosen.push_back(samples_[index].inputs);
  return chosen;
}

std::vector<calibrate::Spooled> spread_of(const std::vector<calibrate::Spooled>& samples, std::size_t count) {
  std::vector<calibrate::Spooled> chosen(std::min(count, samples.size()));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = samples[i * samples.size() / chosen.size()];
  return chosen;
}

}  // namespace qfuse::pipeline
