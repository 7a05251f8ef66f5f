#pragma once

#include <fmt/base.h>

#include <string>

#include "qfuse/error.h"
#include "qfuse/tensor.h"

template <>
struct fmt::formatter<qfuse::ElementType> {
  static constexpr auto parse(format_parse_context& context) { return context.begin(); }
  static auto format(qfuse::ElementType type, format_context& context) {
    auto out = context.out();
    for (const char letter : name_of(type)) *out++ = letter;
    return out;
  }
};

namespace qfuse {

/// fmt::vformat, out of line: fmt/format.h would add a second to every file's compile time.
std::string format_arguments(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<Args...> format, Args&&... args) {
  return format_arguments(format.get(), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(format_arguments(format.get(), fmt::make_format_args(args...)));
}

template <class... Args>
[[noreturn]] void fail_unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw UnsupportedError(format_arguments(format.get(), fmt::make_format_args(args...)));
}

/// For our own bugs. Stays on in release builds, so keep it out of inner loops.
void ensure(bool condition, const char* expectation);

/// Call in a catch block: throws an error of the same kind whose message starts with `place`.
[[noreturn]] void rethrow_in(const std::string& place);

/// The items, separated by commas.
template <class Range>
std::string listed(const Range& items) {
  std::string result;
  for (const auto& item : items) result += text("{}{}", result.empty() ? "" : ", ", item);
  return result;
}

}  // namespace qfuse
