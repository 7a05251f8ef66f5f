#include "core/error.h"

#include <fmt/format.h>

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
  } catch (const InputError& error) {
    fail_input("{}: {}", place, error.what());
  } catch (const UnsupportedError& error) {
    fail_unsupported("{}: {}", place, error.what());
  } catch (const std::logic_error& error) {
    throw std::logic_error(text("{}: {}", place, error.what()));
  }
}

}  // namespace qfuse
