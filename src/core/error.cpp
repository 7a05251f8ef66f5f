#include "core/error.h"

#include <fmt/format.h>

#include <typeinfo>

namespace qfuse {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

void ensure(bool condition, const char* expectation) {
  if (!condition) throw std::logic_error(text("expected that {}", expectation));
}

void rethrow_in(const std::string& place) {
  try {
    throw;
  } catch (const std::exception& error) {
    // Any other type may come from a user's callback, and must reach the user as it is.
    if (typeid(error) == typeid(InputError)) fail_input("{}: {}", place, error.what());
    if (typeid(error) == typeid(UnsupportedError)) fail_unsupported("{}: {}", place, error.what());
    if (typeid(error) == typeid(std::logic_error)) throw std::logic_error(text("{}: {}", place, error.what()));
    throw;
  }
}

}  // namespace qfuse
