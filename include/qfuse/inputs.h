// For a program that must not write over what it reads.
#pragma once

#include <filesystem>

namespace qfuse {

/// Whether `file` exists, and is the input or is read along with it: a model's external data, or a sample in a folder.
bool is_part_of_input(const std::filesystem::path& file, const std::filesystem::path& input);

}  // namespace qfuse
