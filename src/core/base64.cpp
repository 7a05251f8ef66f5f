#include "core/base64.h"

#include <array>

#include "core/error.h"

namespace qfuse {
namespace {

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

}  // namespace

std::string to_base64(std::span<const std::byte> bytes) {
  std::string letters;
  letters.reserve(base64_length(bytes.size()));
  unsigned bits = 0, count = 0;
  for (const std::byte byte : bytes) {
    bits = bits << 8 | std::to_integer<unsigned>(byte);
    for (count += 8; count >= 6; count -= 6) letters += kAlphabet[bits >> (count - 6) & 63];
  }
  if (count > 0) letters += kAlphabet[bits << (6 - count) & 63];
  letters.resize(base64_length(bytes.size()), '=');
  return letters;
}

void from_base64(std::string_view letters, std::span<std::byte> bytes) {
  if (letters.size() != base64_length(bytes.size()))
    fail_input("expected {} letters of base64, found {}", base64_length(bytes.size()), letters.size());
  std::array<int, 256> values{};
  values.fill(-1);
  for (int value = 0; value < 64; ++value) values[static_cast<unsigned char>(kAlphabet[value])] = value;
  unsigned bits = 0, count = 0;
  const auto* letter = letters.begin();
  for (std::byte& byte : bytes) {
    for (; count < 8; count += 6) {
      const int value = values[static_cast<unsigned char>(*letter++)];
      if (value < 0) fail_input("it holds a letter that is not base64");
      bits = bits << 6 | value;
    }
    count -= 8;
    byte = static_cast<std::byte>(bits >> count);
  }
}

}  // namespace qfuse
