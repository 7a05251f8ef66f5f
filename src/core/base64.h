#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace qfuse {

/// The length of the text for so many bytes.
constexpr std::size_t base64_length(std::size_t bytes) { return (bytes + 2) / 3 * 4; }

std::string to_base64(std::span<const std::byte> bytes);

/// Throws InputError unless the text holds exactly that many bytes.
void from_base64(std::string_view letters, std::span<std::byte> bytes);

}  // namespace qfuse
