#include "progress.h"

#include <fmt/format.h>

#include <indicators/progress_bar.hpp>

#include "messages.h"

namespace qfuse::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
namespace option = indicators::option;

const Clock::time_point kStart = Clock::now();

class Display {
 public:
  /// A log stays silent for a while from `begin`.
  explicit Display(Clock::time_point begin, std::optional<double> time_limit = {})
      : time_limit_(time_limit.value_or(INFINITY)), due_(begin + (is_terminal_ ? 0s : 5s)) {}
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  ~Display() {
    if (bar_) std::cerr << "\r\033[K" << std::flush;
  }

  /// Returns whether a new stage has begun.
  bool note(std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    const bool is_new = stage != stage_ || done < done_;
    stage_ = stage;
    done_ = done;
    total_ = total;
    if (is_new && is_terminal_) due_ = {};
    return is_new;
  }

  void restart() { bar_.reset(); }

  void show(double share) {
    const Clock::time_point now = Clock::now();
    if (now < due_) return;
    due_ = now + (is_terminal_ ? 100ms : 15s);
    const double seconds = std::chrono::duration<double>(now - kStart).count();
    // A bar that completes would leave its line.
    share = std::min(std::max(share, seconds / time_limit_), 0.99);
    const std::string step =
        fmt::format("{} {}{}", printable(stage_), done_, total_ ? fmt::format("/{}", *total_) : "");
    if (!is_terminal_) {
      std::cerr << fmt::format("progress: {:.0f} s, {:.0f}%, {}\n", seconds, 100 * share, step);
      return;
    }
    constexpr std::size_t kTicks = 1000;
    if (!bar_) {
      bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{24}, option::MaxProgress{kTicks},
                                                       option::ShowPercentage{true}, option::ShowRemainingTime{true},
                                                       option::Stream{std::cerr});
    }
    bar_->set_option(option::PostfixText{step});
    // A line that wrapped could not be drawn over.
    std::cerr << "\r\033[K\033[?7l";
    bar_->set_progress(static_cast<std::size_t>(share * kTicks));
    std::cerr << "\033[?7h";
  }

 private:
  bool is_terminal_ = has_terminal();
  double time_limit_;
  Clock::time_point due_;
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::string stage_;
  std::size_t done_ = 0;
  std::optional<std::size_t> total_;
};

}  // namespace

Progress show_stages() {
  return [display = std::make_shared<Display>(Clock::now())](std::string_view stage, std::size_t done,
                                                             std::optional<std::size_t> total) {
    if (display->note(stage, done, total)) display->restart();
    display->show(static_cast<double>(done) / static_cast<double>(std::max<std::size_t>(total.value_or(done), 1)));
  };
}

void show_progress_of(QuantizeOptions& job) {
  const auto display = std::make_shared<Display>(kStart, job.time_limit);
  job.progress = [display](auto... report) { display->note(report...); };
  job.share_done = [display](double share) { display->show(share); };
}

}  // namespace qfuse::cli
