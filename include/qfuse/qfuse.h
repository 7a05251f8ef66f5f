// The whole public interface.
#pragma once

#include "qfuse/compare.h"
#include "qfuse/data.h"
#include "qfuse/error.h"
#include "qfuse/inspect.h"
#include "qfuse/model.h"
#include "qfuse/quantize.h"
#include "qfuse/report.h"
#include "qfuse/session.h"
#include "qfuse/tensor.h"

namespace qfuse {

std::string_view version();

}  // namespace qfuse
