#include <indicators/progress_bar.hpp>

#include "messages.h"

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
    const bool is_new = !bar_ || stage != stage_ || done < done_;
    done_ = done;
    if (!is_new && now - drawn_ < std::chrono::milliseconds(100)) return;
    drawn_ = now;
    if (is_new) {
      stage_ = stage;
      bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{30}, option::PrefixText{printable(stage) + " "},
                                                       option::ShowRemainingTime{true}, option::Stream{std::cerr});
      std::cerr << "\r\033[K";
    }
    bar_->set_option(
        option::MaxProgress{std::max(total, done) + 1});  // so that it never completes, and leaves its line
    bar_->set_option(option::PostfixText{std::to_string(done) + "/" + std::to_string(total)});
    bar_->set_progress(done);
  }

 private:
  std::unique_ptr<indicators::ProgressBar> bar_;
  std::string stage_;
  std::size_t done_ = 0;
  std::chrono::steady_clock::time_point drawn_;
};

}  // namespace

Progress make_progress_bar() {
  if (!has_terminal()) return {};
  return [bar = std::make_shared<Bar>()](std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    bar->show(stage, done, total.value_or(done));
  };
}

}  // namespace qfuse::cli
