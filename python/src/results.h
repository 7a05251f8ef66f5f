// The library's results as dicts, which qfuse/_results.py and qfuse/_data.py make objects of.
#pragma once

#include "arguments.h"

namespace qfuse::python {

/// Names in a model, and so messages, need not be valid UTF-8.
nb::object as_str(std::string_view words);

nb::dict as_dict(const Sample& sample);
nb::dict as_dict(const QuantizeReport& report);
nb::dict as_dict(const Comparison& comparison);

}  // namespace qfuse::python
