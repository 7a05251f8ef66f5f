// What the fuzz targets share. Each defines fuzz(), which is called under limits low enough to keep it quick.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "core/function_ref.h"
#include "qfuse/model.h"

namespace qfuse::fuzzing {

using Bytes = std::span<const std::byte>;

/// May throw InputError and UnsupportedError. Any other exception is a finding.
void fuzz(Bytes bytes);

/// For a step whose refusal should not keep the next from being tried.
void attempt(FunctionRef<void()> step);

/// Writes a file of that name in a folder that lasts as long as the process.
std::filesystem::path as_file(Bytes bytes, const std::string& name);

/// The model that make_seeds.py made the plans and statistics for.
const Model& tiny_model();

}  // namespace qfuse::fuzzing
