// The library's results as the classes of qfuse/_results.py, and samples as qfuse/_data.py decodes them.
#pragma once

#include "arguments.h"

namespace qfuse::python {

/// Names in a model, and so messages, need not be valid UTF-8.
nb::object as_str(std::string_view words);

nb::dict as_dict(const Sample& sample);
nb::object as_object(const QuantizeReport& report);
nb::object as_object(const CandidateReport& page);
nb::object as_object(const FolderReport& report);
nb::object as_object(const FolderComparison& comparison);

}  // namespace qfuse::python
