#include "progress_bar.h"

#include <unistd.h>

#include <indicators/progress_bar.hpp>

namespace qfuse::cli {
namespace {

namespace option = indicators::option;

class Bar {
 public:
  Bar() = default;
  Bar(const Bar&) = delete;
  Bar& operator=(const Bar&) = delete;
  ~Bar() { std::cerr << "\r\033[K" << std::flush; }

  void show(std::string_view stage, std::size_t done, std::size_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (done > 1 && now - drawn_ < std::chrono::milliseconds(100)) return;
    drawn_ = now;
    if (done == 1) {
      // One more than the total: a bar that completes would leave its line on the screen.
      bar_ = std::make_unique<indicators::ProgressBar>(
          option::BarWidth{30}, option::PrefixText{std::string(stage) + " "}, option::MaxProgress{total + 1},
          option::ShowRemainingTime{true}, option::Stream{std::cerr});
      std::cerr << "\r\033[K";
    }
    bar_->set_option(option::PostfixText{std::to_string(done) + "/" + std::to_string(total)});
    bar_->set_progress(done);
  }

 private:
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::chrono::steady_clock::time_point drawn_;
};

}  // namespace

Progress make_progress_bar() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [bar = std::make_shared<Bar>()](std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    bar->show(stage, done, total.value_or(done));
  };
}

}  // namespace qfuse::cli
