// The whole public interface.
#pragma once

#include "qfuse/compare.h"
#include "qfuse/data.h"
#include "qfuse/error.h"
#include "qfuse/folder.h"
#include "qfuse/images.h"
#include "qfuse/inputs.h"
#include "qfuse/inspect.h"
#include "qfuse/model.h"
#include "qfuse/quantize.h"
#include "qfuse/report.h"
#include "qfuse/session.h"
#include "qfuse/shapes.h"
#include "qfuse/statistics.h"
#include "qfuse/suggest.h"
#include "qfuse/tensor.h"

namespace qfuse {

std::string_view version();

/// The instruction set that "auto" comes to on this CPU.
std::string_view default_isa();

}  // namespace qfuse
