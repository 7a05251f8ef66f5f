#include "pipeline/sized/budget.h"

namespace qfuse::pipeline {

Budget::Budget(std::span<const SizedMatrix> matrices, const Settings& settings, double bytes, bool is_fitted)
    : matrices_(matrices), bytes_(bytes), loaded_bytes_(policy::kLoadedPerStored * bytes), is_fitted_(is_fitted) {
  std::vector<double> ratios;
  for (const SizedMatrix& matrix : matrices) {
    waiting_.push_back(forms_.size());
    if (const auto ratio = forms_.emplace_back(matrix, settings).against_assumption()) ratios.push_back(*ratio);
  }
  std::ranges::sort(ratios);
  for (MatrixForms& forms : forms_) forms.assume(ratios.empty() ? 1 : ratios[ratios.size() / 2]);

  const std::vector<Offers> offers = expected_offers();
  const std::vector<std::size_t> chosen = allocate(offers, bytes);
  double damage = 0;
  for (std::size_t i = 0; i < chosen.size(); ++i) damage += offers[i][chosen[i]].damage;
  highest_price_ = policy::kMostDamagePerMemory * damage / (loaded_bytes(chosen) + 1);

  // What a large matrix left unspent at the end, no other could use.
  constexpr std::size_t kLarge = 10;  // parts of all weights
  std::size_t weights = 0;
  for (const SizedMatrix& matrix : matrices) weights += matrix.values.size();
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (matrices[i].values.size() * kLarge > weights) decide(i);
  }
}

double Budget::loaded_bytes(std::span<const std::size_t> chosen) const {
  double bytes = 0;
  for (std::size_t i = 0; i < chosen.size(); ++i) bytes += forms_[waiting_[i]].loaded_bytes(chosen[i]);
  return bytes;
}

std::vector<std::size_t> Budget::allocate_at(double price, std::vector<Offers> offers) const {
  for (std::size_t i = 0; i < offers.size(); ++i) {
    for (std::size_t form = 0; form < offers[i].size(); ++form)
      offers[i][form].damage += price * forms_[waiting_[i]].loaded_bytes(form);
  }
  return allocate(offers, bytes_);
}

std::vector<std::size_t> Budget::allocate_within_memory(const std::vector<Offers>& offers) const {
  const auto fits = [&](double price) { return loaded_bytes(allocate_at(price, offers)) <= loaded_bytes_; };
  constexpr int kHalvings = 7;
  double low = 0, high = fits(0) ? 0 : highest_price_;
  for (int halving = 0; halving < kHalvings && high > 0; ++halving) {
    const double middle = (low + high) / 2;
    (fits(middle) ? high : low) = middle;
  }
  return allocate_at(high, offers);
}

Budget::Kind Budget::kind_of(std::size_t matrix) const {
  const calibrate::MatrixView weights = matrices_[matrix].by_channel();
  return {weights.rows, weights.columns};
}

float Budget::expected_share(std::size_t matrix) const {
  if (!is_fitted_) return 1;
  // The fit takes up all that a mean makes of the errors. The first layers are unlike the others, and must not decide
  // alone for the rest.
  constexpr double kUsualShare = 0.7, kItsWeight = 2;
  const auto found = shares_.find(kind_of(matrix));
  const auto [sum, count] = found == shares_.end() ? LogMean{} : found->second;
  return static_cast<float>(matrices_[matrix].sensitivity.varying_share() *
                            std::exp((sum + kItsWeight * std::log(kUsualShare)) / (count + kItsWeight)));
}

std::vector<Offers> Budget::expected_offers() const {
  std::vector<Offers> offers;
  offers.reserve(waiting_.size());
  for (const std::size_t matrix : waiting_) offers.push_back(forms_[matrix].offers({{expected_share(matrix)}}));
  return offers;
}

MatrixForms::Parts Budget::decide(std::size_t matrix, std::span<const float> shares) {
  const auto place = std::ranges::find(waiting_, matrix);
  if (place == waiting_.end()) return forms_[matrix].parts(decided_.at(matrix));
  std::vector<Offers> offers = expected_offers();
  Offers& own = offers[place - waiting_.begin()];
  if (!shares.empty()) {
    own = forms_[matrix].offers(shares);
    LogMean& mean = shares_[kind_of(matrix)];
    mean = {mean.sum + std::log(std::max(forms_[matrix].mean_of(shares) / matrices_[matrix].sensitivity.varying_share(),
                                         1e-6)),
            mean.count + 1};
  }
  const std::size_t form = decided_[matrix] = allocate_within_memory(offers)[place - waiting_.begin()];
  bytes_ -= own[form].bytes;
  loaded_bytes_ -= forms_[matrix].loaded_bytes(form);
  waiting_.erase(place);
  return forms_[matrix].parts(form);
}

}  // namespace qfuse::pipeline
