#include "messages.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

namespace qfuse::cli {
namespace {

enum class Colour { red = 31, yellow = 33, cyan = 36 };

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

void print_line(std::string_view prefix, Colour colour, std::string_view kind, std::string_view message) {
  if (has_terminal()) std::cerr << "\r\033[K";  // a progress bar may be on the line
  if (has_terminal() && environment("NO_COLOR").empty()) {
    std::cerr << prefix << "\033[1;" << static_cast<int>(colour) << 'm' << kind << ":\033[0m " << printable(message)
              << '\n';
  } else {
    std::cerr << prefix << kind << ": " << printable(message) << '\n';
  }
}

}  // namespace

bool has_terminal() { return isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb"; }

std::string printable(std::string_view words) {
  std::string shown;
  for (const char letter : words) {
    const bool steers = letter != '\n' && std::iscntrl(static_cast<unsigned char>(letter)) != 0;
    shown += steers ? fmt::format("\\x{:02x}", letter) : std::string(1, letter);
  }
  return shown;
}

void print_note(std::string_view message) { print_line("", Colour::cyan, "note", message); }

void print_warning(std::string_view message) { print_line("", Colour::yellow, "warning", message); }

void print_error(std::string_view kind, std::string_view message) {
  print_line("quantize-model: ", Colour::red, kind, message);
}

}  // namespace qfuse::cli
