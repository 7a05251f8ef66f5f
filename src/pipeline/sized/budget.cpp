#include "pipeline/sized/budget.h"

namespace qfuse::pipeline {

Budget::Budget(std::span<const SizedMatrix> matrices, const Settings& settings, double bytes, bool is_fitted)
    : matrices_(matrices), bytes_(bytes), is_fitted_(is_fitted) {
  std::vector<double> ratios;
  for (const SizedMatrix& matrix : matrices) {
    waiting_.push_back(forms_.size());
    if (const auto ratio = forms_.emplace_back(matrix, settings).against_assumption()) ratios.push_back(*ratio);
  }
  std::ranges::sort(ratios);
  for (MatrixForms& forms : forms_) forms.assume(ratios.empty() ? 1 : ratios[ratios.size() / 2]);

  const std::vector<Offers> offers = expected_offers();
  const std::vector<std::size_t> chosen = allocate(offers, bytes);
  double damage = 0, loaded = 1;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    damage += offers[i][chosen[i]].damage;
    loaded += forms_[i].loaded_bytes(chosen[i]);
  }
  price_ = policy::kDamagePerMemory * damage / loaded;
}

Budget::Kind Budget::kind_of(std::size_t matrix) const {
  const calibrate::MatrixView weights = matrices_[matrix].by_channel();
  return {weights.rows, weights.columns};
}

float Budget::expected_share(std::size_t matrix) const {
  if (!is_fitted_) return 1;
  // The first layers are unlike the others, so they must not decide alone.
  constexpr double kUsualShare = 0.4, kItsWeight = 2;
  const auto found = shares_.find(kind_of(matrix));
  const auto [sum, count] = found == shares_.end() ? LogMean{} : found->second;
  return static_cast<float>(std::exp((sum + kItsWeight * std::log(kUsualShare)) / (count + kItsWeight)));
}

std::vector<Offers> Budget::expected_offers() const {
  std::vector<Offers> offers;
  offers.reserve(waiting_.size());
  for (const std::size_t matrix : waiting_) offers.push_back(forms_[matrix].offers({{expected_share(matrix)}}, price_));
  return offers;
}

MatrixForms::Parts Budget::decide(std::size_t matrix, std::span<const float> shares) {
  const auto place = std::ranges::find(waiting_, matrix);
  ensure(place != waiting_.end(), "a matrix is decided once");
  std::vector<Offers> offers = expected_offers();
  Offers& own = offers[place - waiting_.begin()];
  if (!shares.empty()) {
    own = forms_[matrix].offers(shares, price_);
    LogMean& mean = shares_[kind_of(matrix)];
    mean = {mean.sum + std::log(std::max(forms_[matrix].mean_of(shares), 1e-6)), mean.count + 1};
  }
  const std::size_t form = allocate(offers, bytes_)[place - waiting_.begin()];
  bytes_ -= own[form].bytes;
  waiting_.erase(place);
  return forms_[matrix].parts(form);
}

}  // namespace qfuse::pipeline
