#include "interruption.h"

#include <csignal>

#include "qfuse/error.h"

namespace qfuse::cli {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

/// While it lives, a signal that would end the process is only noted.
class SignalDelay {
 public:
  explicit SignalDelay(int number) : number_(number) {
    sigaction(number, nullptr, &earlier_);
    if (earlier_.sa_handler == SIG_IGN) return;  // as under nohup
    struct sigaction action{};
    action.sa_handler = [](int caught) { caught_signal = caught; };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(number, &action, nullptr);
  }
  SignalDelay(const SignalDelay&) = delete;
  SignalDelay& operator=(const SignalDelay&) = delete;

  ~SignalDelay() {
    sigaction(number_, &earlier_, nullptr);
    if (caught_signal == number_) std::raise(number_);
  }

 private:
  int number_;
  struct sigaction earlier_{};
};

}  // namespace

void with_orderly_interruption(const Progress& progress, const std::function<void(const Progress&)>& work) {
  const SignalDelay interrupt(SIGINT), terminate(SIGTERM), hang_up(SIGHUP);
  work([&](std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    if (caught_signal != 0) throw InputError("interrupted");
    if (progress) progress(stage, done, total);
  });
}

}  // namespace qfuse::cli
