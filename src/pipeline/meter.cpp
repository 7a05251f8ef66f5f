#include "pipeline/meter.h"

#include <algorithm>
#include <memory>

namespace qfuse::pipeline {
namespace {

/// Of the work that is left when a stage begins, as is usual for CNNs and encoders. Nobody knows beforehand how often
/// the guard fits again, and this way there is always room for once more.
double share_of_rest(std::string_view stage, Effort effort) {
  constexpr std::pair<std::string_view, double> kShares[] = {
      {"Calibrating", 0.27}, {"Measuring sensitivity", 0.15}, {"Recording", 0.17}, {"Fitting weights", 0.55},
      {"Checking", 0.15},    {"Rounding weights", 0.6},       {"Building", 0.3}};
  if (effort == Effort::fast) return stage == "Calibrating" ? 0.85 : 0.5;
  const auto* found = std::ranges::find(kShares, stage, &std::pair<std::string_view, double>::first);
  return found == std::end(kShares) ? 0.05 : found->second;
}

using Share = std::function<double(std::string_view stage)>;

class Meter {
 public:
  Meter(double begin, double end, Share share)
      : share_(std::move(share)), stage_begin_(begin), reached_(begin), end_(end) {}

  double after(std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    if (stage != stage_ || done < done_) stage_begin_ = reached_;
    stage_ = stage;
    done_ = done;
    constexpr std::size_t kUsualSamples = 64;  // stand for the rest of a stream
    const std::size_t all = std::max({total.value_or(done + kUsualSamples), done, std::size_t{1}});
    const double within = static_cast<double>(done) / static_cast<double>(all);
    return reached_ = std::clamp(stage_begin_ + (end_ - stage_begin_) * share_(stage) * within, reached_, end_);
  }

 private:
  Share share_;
  std::string stage_;
  std::size_t done_ = 0;
  double stage_begin_, reached_, end_;
};

/// Its copies share the meter.
Progress reporter(const QuantizeOptions& options, Meter meter, const std::string& prefix) {
  if (!options.progress && !options.share_done) return {};
  return [progress = options.progress, share_done = options.share_done, prefix,
          meter = std::make_shared<Meter>(std::move(meter))](std::string_view stage, std::size_t done,
                                                             std::optional<std::size_t> total) {
    if (progress) progress(prefix + std::string(stage), done, total);
    if (share_done) share_done(meter->after(stage, done, total));
  };
}

}  // namespace

Progress metered(const QuantizeOptions& options, double begin, double end, const std::string& prefix) {
  const auto share = [effort = options.effort](std::string_view stage) { return share_of_rest(stage, effort); };
  return reporter(options, {begin, end, share}, prefix);
}

Progress metered_evenly(const QuantizeOptions& options, double begin, double end) {
  return reporter(options, {begin, end, [](std::string_view) { return 1.0; }}, "");
}

}  // namespace qfuse::pipeline
