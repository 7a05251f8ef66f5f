// The only way by which a job's result may depend on the clock. Without a limit, it allows everything.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <optional>

namespace qfuse {

/// From any fixed start.
inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Deadline {
 public:
  explicit Deadline(std::optional<double> seconds = {}) : end_(seconds ? seconds_now() + *seconds : INFINITY) {}

  /// For a step that may take this share of the time that is left.
  Deadline part(double share) const {
    Deadline earlier = *this;
    if (std::isfinite(end_)) earlier.end_ -= (1 - share) * left();
    return earlier;
  }

  /// Of `wanted` tasks that take so many seconds each, how many there is time for.
  std::size_t most(std::size_t wanted, double seconds_each) const {
    if (static_cast<double>(wanted) * seconds_each < left()) return wanted;
    *has_cut_ |= wanted > 0;
    return seconds_each > 0 ? static_cast<std::size_t>(left() / seconds_each) : 0;
  }
  bool allows(double seconds = 0) const { return most(1, seconds) == 1; }

  /// Whether it, or a copy or a part of it, has refused anything.
  bool has_cut() const { return *has_cut_; }

 private:
  double left() const { return std::max(end_ - seconds_now(), 0.0); }

  double end_;
  std::shared_ptr<bool> has_cut_ = std::make_shared<bool>();
};

}  // namespace qfuse
