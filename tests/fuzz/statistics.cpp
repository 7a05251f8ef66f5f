// Statistics files, which go on to be merged and to quantize a small model.
#include "qfuse/statistics.h"

#include "fuzz/support.h"

namespace qfuse::fuzzing {
namespace {

/// An input is a file without its FNV-1a checksum, which no mutation would get right.
std::vector<std::byte> with_checksum(Bytes bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte each : bytes) hash = (hash ^ std::to_integer<std::uint64_t>(each)) * 0x100000001b3;
  std::vector<std::byte> file(bytes.begin(), bytes.end());
  for (int shift = 0; shift < 64; shift += 8) file.push_back(static_cast<std::byte>(hash >> shift));
  return file;
}

}  // namespace

void fuzz(Bytes bytes) {
  attempt([&] { Statistics::from_bytes(bytes); });
  const Statistics statistics = Statistics::from_bytes(with_checksum(bytes));
  attempt([&] { Statistics::merge(std::vector{statistics, statistics}).to_bytes(); });
  constexpr Method kMethods[] = {Method::automatic, Method::minmax, Method::mse, Method::entropy, Method::percentile};
  const std::size_t choice = std::to_integer<std::size_t>(with_checksum(bytes).back());
  quantize(tiny_model(), statistics, {.method = kMethods[choice % std::size(kMethods)], .run = {.threads = 1}});
}

}  // namespace qfuse::fuzzing
