// Statistics as bytes, and their merging. docs/calibration.md describes the format.
#include <bit>
#include <cstring>

#include "core/error.h"
#include "io/files.h"
#include "pipeline/fingerprint.h"
#include "pipeline/statistics_access.h"

namespace qfuse {
namespace {

using Stored = StatisticsAccess::Contents;

constexpr std::string_view kMagic = "qfuse statistics";
constexpr std::uint64_t kStatisticsVersion = 1;
constexpr std::size_t kChecksumBytes = sizeof(std::uint64_t);

/// FNV-1a.
std::uint64_t checksum_of(std::span<const std::byte> bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte each : bytes) hash = (hash ^ std::to_integer<std::uint64_t>(each)) * 0x100000001b3;
  return hash;
}

/// Numbers take seven bits a byte, since most bins hold few values or none.
struct Writer {
  void number(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<std::byte>(value | 0x80));
    bytes.push_back(static_cast<std::byte>(value));
  }
  void raw(std::string_view letters) {
    for (const char letter : letters) bytes.push_back(static_cast<std::byte>(letter));
  }
  void string(std::string_view letters) {
    number(letters.size());
    raw(letters);
  }

  std::vector<std::byte> bytes;
};

struct Reader {
  std::string_view raw(std::uint64_t size) {
    if (size > rest.size()) fail_input("it is truncated");
    const std::string_view letters(reinterpret_cast<const char*>(rest.data()), size);
    rest = rest.subspan(size);
    return letters;
  }
  std::uint64_t number() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto next = static_cast<unsigned char>(raw(1)[0]);
      value |= std::uint64_t{next & 0x7fU} << shift;
      if (next < 0x80) return value;
    }
    fail_input("it holds a number of more than 64 bits");
  }
  float real() { return std::bit_cast<float>(static_cast<std::uint32_t>(number())); }
  std::string string() { return std::string(raw(number())); }

  std::span<const std::byte> rest;
};

void write_tensor(const calibrate::Statistics& tensor, Writer& out) {
  // Adding zero drops the sign of a zero, which would depend on the order of the samples.
  out.number(std::bit_cast<std::uint32_t>(tensor.bounds().min + 0.0F));
  out.number(std::bit_cast<std::uint32_t>(tensor.bounds().max + 0.0F));
  out.number(tensor.zeros());
  out.number(tensor.non_finite());
  for (const std::uint64_t count : tensor.bins()) out.number(count);
}

calibrate::Statistics read_tensor(Reader& in) {
  const Range bounds{in.real(), in.real()};
  if (!std::isfinite(bounds.min) || !std::isfinite(bounds.max) || bounds.min > bounds.max)
    fail_input("it holds an impossible range");
  const std::uint64_t zeros = in.number(), non_finite = in.number();
  std::vector<std::uint64_t> bins(calibrate::Statistics::kBins);
  for (std::uint64_t& count : bins) count = in.number();
  return {bounds, std::move(bins), zeros, non_finite};
}

std::vector<std::byte> encode(const Stored& contents) {
  Writer out;
  out.raw(kMagic);
  out.number(kStatisticsVersion);
  out.string(contents.fingerprint);
  out.number(contents.samples);
  out.number(contents.parts.size());
  for (const auto& [shard, digest] : contents.parts) {
    out.number(shard.index);
    out.number(shard.count);
    out.number(digest);
  }
  out.number(contents.tensors.size());
  for (const auto& [name, tensor] : contents.tensors) {
    out.string(name);
    write_tensor(tensor, out);
  }
  const auto checksum = std::bit_cast<std::array<char, kChecksumBytes>>(checksum_of(out.bytes));
  out.raw({checksum.data(), checksum.size()});
  return std::move(out.bytes);
}

/// Gives what lies between the version and the checksum.
Reader open_body(std::span<const std::byte> bytes) {
  Reader in{bytes};
  if (bytes.size() < kMagic.size() || in.raw(kMagic.size()) != kMagic)
    fail_input("expected statistics from qfuse, found {}", bytes.empty() ? "nothing" : "something else");
  if (const std::uint64_t version = in.number(); version != kStatisticsVersion)
    fail_unsupported("its format has version {}, and this qfuse reads version {}", version, kStatisticsVersion);
  if (in.rest.size() < kChecksumBytes) fail_input("it is truncated");
  std::uint64_t checksum = 0;
  std::memcpy(&checksum, bytes.last(kChecksumBytes).data(), kChecksumBytes);
  if (checksum != checksum_of(bytes.first(bytes.size() - kChecksumBytes))) fail_input("it is truncated or damaged");
  return {in.rest.first(in.rest.size() - kChecksumBytes)};
}

Statistics decode(std::span<const std::byte> bytes, std::string name) {
  Reader in = open_body(bytes);
  Stored contents{std::move(name), in.string(), in.number()};
  for (std::uint64_t left = in.number(); left > 0; --left) {
    const Shard shard{in.number(), in.number()};
    if (shard.index >= shard.count) fail_input("it holds an impossible shard");
    contents.parts.push_back({shard, in.number()});
  }
  for (std::uint64_t left = in.number(); left > 0; --left) {
    std::string tensor = in.string();
    contents.tensors.emplace(std::move(tensor), read_tensor(in));
  }
  if (!in.rest.empty()) fail_input("it goes on after its last tensor");
  return StatisticsAccess::wrap(std::move(contents));
}

/// Statistics that were made without a shard are the only one of their data.
std::vector<Stored::Part> shards_in(const Stored& contents) {
  return contents.parts.empty() ? std::vector<Stored::Part>{{{}, digest_of(contents)}} : contents.parts;
}

}  // namespace

std::uint64_t digest_of(const Stored& contents) { return checksum_of(encode(contents)); }

Statistics Statistics::load(const std::filesystem::path& path) {
  try {
    const std::string bytes = io::read_file(path);
    return decode(std::as_bytes(std::span(bytes)), path.string());
  } catch (...) {
    rethrow_in(path.string());
  }
}

Statistics Statistics::from_bytes(std::span<const std::byte> bytes) {
  try {
    return decode(bytes, "the statistics");
  } catch (...) {
    rethrow_in("the statistics");
  }
}

Statistics Statistics::merge(std::span<const Statistics> parts) {
  if (parts.empty()) fail_input("expected statistics to merge, found none");
  Stored merged = *parts[0].contents_;
  if (parts.size() > 1) merged.parts = shards_in(merged);
  for (const Statistics& part : parts.subspan(1)) {
    const Stored& next = *part.contents_;
    if (!pipeline::are_of_one_model(next.fingerprint, merged.fingerprint))
      fail_input("{}: they are statistics of another model than those in {}", next.name, merged.name);
    merged.fingerprint = std::max(merged.fingerprint, next.fingerprint);  // the longer
    const std::vector<Stored::Part> shards = shards_in(next);
    for (const Stored::Part& each : shards) {
      if (next.samples > 0 && std::ranges::count(merged.parts, each) > 0)
        fail_input("{}: the same {} given twice", next.name,
                   each.shard.count > 1 ? "shard of the same data is" : "statistics are");
    }
    merged.parts.insert(merged.parts.end(), shards.begin(), shards.end());
    merged.samples += next.samples;
    for (const auto& [name, tensor] : next.tensors) merged.tensors[name].merge(tensor);
  }
  std::ranges::sort(merged.parts);
  return StatisticsAccess::wrap(std::move(merged));
}

void Statistics::save(const std::filesystem::path& path) const {
  io::OutputFile file(path);
  const std::vector<std::byte> bytes = to_bytes();
  file.write(bytes.data(), bytes.size());
  file.commit();
}

std::vector<std::byte> Statistics::to_bytes() const { return encode(*contents_); }

std::size_t Statistics::samples() const { return contents_->samples; }

}  // namespace qfuse
