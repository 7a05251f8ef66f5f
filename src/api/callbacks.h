// Keeps what a user's callback throws away from our own handlers, which reword some errors and recover from others.
#pragma once

#include <exception>
#include <functional>

namespace qfuse {

/// Not a std::exception, so that no handler of ours takes it.
struct CallbackFailure {
  std::exception_ptr cause;
};

/// Call the result only within with_callbacks().
template <class Result, class... Args>
std::function<Result(Args...)> insulated(std::function<Result(Args...)> callback) {
  if (!callback) return {};
  return [callback = std::move(callback)](Args... args) -> Result {
    try {
      return callback(args...);
    } catch (...) {
      throw CallbackFailure{std::current_exception()};  // NOLINT(bugprone-std-exception-baseclass)
    }
  };
}

template <class Job>
auto with_callbacks(Job job) {
  try {
    return job();
  } catch (const CallbackFailure& failure) {
    std::rethrow_exception(failure.cause);
  }
}

}  // namespace qfuse
