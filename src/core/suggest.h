#pragma once

#include "qfuse/suggest.h"  // suggestion() is public, since front ends need it too

namespace qfuse {

/// Only ASCII letters change.
std::string lower_case(std::string_view word);

}  // namespace qfuse
