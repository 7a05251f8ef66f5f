// Lines on standard error. Their first word has a colour where that is a terminal, unless NO_COLOR is set.
#pragma once

#include <string>
#include <string_view>

namespace qfuse::cli {

/// Whether standard error understands colours and cursor movement.
bool has_terminal();

/// Escapes the control characters but line feeds, with which a name could steer the terminal.
std::string printable(std::string_view words);

void print_note(std::string_view message);
void print_warning(std::string_view message);
void print_error(std::string_view kind, std::string_view message);

}  // namespace qfuse::cli
