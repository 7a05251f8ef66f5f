#pragma once

#include <map>
#include <string>

#include "io/files.h"

namespace qfuse::data {

/// Opens every entry at once, by name; each is decompressed as it is read.
std::map<std::string, std::unique_ptr<io::ByteStream>> open_zip(const std::filesystem::path& path);

/// Stores each file, uncompressed, under its name. Replaces `path` whole or not at all.
void write_zip(const std::filesystem::path& path, const std::map<std::string, std::filesystem::path>& files);

}  // namespace qfuse::data
