#pragma once

#include <filesystem>
#include <set>

namespace qfuse::io {

/// The files that hold a model's external data. It skips over the weights, so it is quick for a model of any size.
/// For a file that is no model, it gives what it found before the first flaw.
std::set<std::filesystem::path> external_files(const std::filesystem::path& model);

}  // namespace qfuse::io
