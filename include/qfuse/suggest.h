#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace qfuse {

/// The end of a message about a name that does not exist: `; did you mean "x"?`, or nothing if no name is close.
std::string suggestion(std::string_view wrong, const std::vector<std::string>& known);

}  // namespace qfuse
