#include "qfuse/inputs.h"

#include <algorithm>

#include "data/listing.h"
#include "io/files.h"
#include "io/onnx_file.h"

namespace qfuse {
namespace {

namespace fs = std::filesystem;

bool same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  std::error_code ignored;
  for (fs::path path = fs::absolute(file, ignored).lexically_normal(); path.has_relative_path();) {
    path = path.parent_path();
    if (same_file(path, folder)) return true;
  }
  return false;
}

}  // namespace

bool is_part_of_input(const fs::path& file, const fs::path& input) {
  std::error_code ignored;
  if (same_file(file, input)) return true;
  if (!fs::is_regular_file(file, ignored)) return false;
  if (fs::is_directory(input, ignored)) {
    const auto is_sample = [&](const fs::path& path) {
      return (data::kind_of_file(path) || data::number_in(path.filename().string(), "input_", ".pb")) &&
             lies_in(path, input);
    };
    return is_sample(file) || is_sample(fs::canonical(file, ignored));
  }
  if (!fs::is_regular_file(input, ignored)) return false;
  const auto data_files = io::at_path(input, [&] { return io::external_files(input); });
  return std::ranges::any_of(data_files, [&](const fs::path& data) { return same_file(file, data); });
}

}  // namespace qfuse
