#include "pipeline/meter.h"

#include <algorithm>
#include <map>
#include <memory>

namespace qfuse::pipeline {
namespace {

/// Of the work that is left when a stage first begins, as is usual for CNNs and encoders.
double share_of_rest(std::string_view stage, bool is_first, Effort effort) {
  if (stage == "Calibrating") return effort == Effort::fast ? 0.85 : 0.3;
  if (is_first || effort == Effort::fast) return 0.5;
  if (stage == "Fitting weights") return 0.55;
  return stage == "Measuring sensitivity" || stage == "Recording" || stage == "Building" ? 0.15 : 0.05;
}

using Share = std::function<double(std::string_view stage, bool is_first)>;

class Meter {
 public:
  Meter(double begin, double end, Share share)
      : share_(std::move(share)), stage_begin_(begin), reached_(begin), end_(end) {}

  double after(std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    if (stage != stage_ || done < done_) {
      stage_ = stage;
      stage_begin_ = reached_;
      // Nobody knows beforehand how often the guard tries again, so each repeat leaves more room for the next.
      const double share = share_(stage, times_.empty());
      stage_length_ = (end_ - reached_) * share / ++times_[stage_];
    }
    done_ = done;
    constexpr std::size_t kUsualSamples = 64;  // stand for the rest of a stream
    const std::size_t all = std::max({total.value_or(done + kUsualSamples), done, std::size_t{1}});
    const double within = static_cast<double>(done) / static_cast<double>(all);
    return reached_ = std::clamp(stage_begin_ + stage_length_ * within, reached_, end_);
  }

 private:
  Share share_;
  std::string stage_;
  std::map<std::string, int> times_;
  std::size_t done_ = 0;
  double stage_length_ = 0;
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
  const auto share = [effort = options.effort](std::string_view stage, bool is_first) {
    return share_of_rest(stage, is_first, effort);
  };
  return reporter(options, {begin, end, share}, prefix);
}

Progress metered_evenly(const QuantizeOptions& options, double begin, double end) {
  return reporter(options, {begin, end, [](std::string_view, bool) { return 1.0; }}, "");
}

}  // namespace qfuse::pipeline
