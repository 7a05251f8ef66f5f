#pragma once

#include <map>
#include <string>

#include "io/files.h"

namespace qfuse::data {

using ZipEntries = std::map<std::string, std::unique_ptr<io::ByteStream>>;

/// Opens every entry at once, by name; each is decompressed as it is read.
ZipEntries open_zip(const std::filesystem::path& path);

/// Stores each stream, uncompressed, under its name. Replaces `path` whole or not at all.
void write_zip(const std::filesystem::path& path, const ZipEntries& entries);

}  // namespace qfuse::data
