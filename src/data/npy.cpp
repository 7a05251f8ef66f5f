#include "data/npy.h"

#include <bit>
#include <charconv>
#include <cstring>

#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "io/booleans.h"

namespace qfuse::data {
namespace {

static_assert(std::endian::native == std::endian::little, "little-endian files are read and written as they are");

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, ElementType> kCodes[] = {
    {"f4", ElementType::float32}, {"f8", ElementType::float64}, {"f2", ElementType::float16},
    {"u1", ElementType::uint8},   {"i1", ElementType::int8},    {"u2", ElementType::uint16},
    {"i2", ElementType::int16},   {"u4", ElementType::uint32},  {"i4", ElementType::int32},
    {"u8", ElementType::uint64},  {"i8", ElementType::int64},   {"b1", ElementType::boolean}};

/// The header is the text of a Python dictionary. Returns what follows a key's colon.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos) fail_input("the array's header lacks its {}", key);
  return header.substr(start);
}

ElementType parse_type(std::string_view value) {
  const std::string_view code = value.substr(1, value.find(value[0], 1) - 1);
  if (code.ends_with('O')) {
    fail_input(
        "it holds pickled Python objects; save arrays of numbers, as with "
        "numpy.savez(path, name=numpy.stack(samples)), or one file per sample in a folder if their shapes differ");
  }
  for (const auto& [name, type] : kCodes) {
    if (code.size() == 3 && code.substr(1) == name) return type;
  }
  fail_input("expected elements that are numbers or booleans, found {}", code.substr(0, 16));
}

Shape parse_shape(std::string_view value) {
  Shape shape;
  const std::size_t end = value.find(')');
  if (value[0] != '(' || end == std::string_view::npos) fail_input("the array's header has a malformed shape");
  for (std::size_t at = 1; (at = value.find_first_not_of(", L", at)) < end;) {
    const auto [next, error] = std::from_chars(&value[at], &value[end], shape.emplace_back());
    if (error != std::errc{}) fail_input("the array's header has a malformed shape");
    at = next - value.data();
  }
  return shape;
}

}  // namespace

NpyReader::NpyReader(std::unique_ptr<io::ByteStream> stream) : stream_(std::move(stream)) {
  char start[8] = {};
  if (stream_->size() >= sizeof start) stream_->read(start, sizeof start);
  if (std::string_view(start, kMagic.size()) != kMagic) fail_input("expected a NumPy array, found something else");
  const std::size_t length_size = start[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  stream_->read(&length, length_size);
  constexpr std::uint32_t kLongestHeader = 65535;
  if (length > kLongestHeader) fail_input("the array's header is {} bytes long", length);
  std::string header(length, ' ');
  stream_->read(header.data(), length);

  type_ = parse_type(after_key(header, "descr"));
  shape_ = parse_shape(after_key(header, "shape"));
  big_endian_ = after_key(header, "descr")[1] == '>' && bytes_of(type_) > 1;
  fortran_order_ = after_key(header, "fortran_order").starts_with("True") && shape_.size() > 1;
  const std::uint64_t needed = byte_size_of(type_, element_count(shape_));
  const std::uint64_t present = stream_->size() - sizeof start - length_size - length;
  if (needed != present) fail_input("{} {} needs {} bytes, found {}", type_, shape_text(shape_), needed, present);
}

Tensor NpyReader::read(Shape shape) {
  Tensor tensor(type_, std::move(shape));
  stream_->read(tensor.bytes(), tensor.byte_size());
  if (big_endian_) {
    const std::size_t width = bytes_of(type_), size = tensor.byte_size();
    for (std::size_t at = 0; at < size; at += width) std::reverse(tensor.bytes() + at, tensor.bytes() + at + width);
  }
  return io::with_true_as_one(std::move(tensor));
}

Tensor NpyReader::read_all() { return fortran_order_ ? read_fortran_rows(0, shape_[0]) : read(shape_); }

Tensor NpyReader::read_fortran_rows(std::int64_t first, std::int64_t count) {
  // The file holds the transpose in C order: lines that run along axis 0.
  Shape reversed(shape_.rbegin(), shape_.rend());
  reversed.back() = count;
  Tensor kept(type_, reversed);
  constexpr std::int64_t kElementsPerRead = 1 << 16;
  const std::int64_t length = shape_[0], lines = kept.size() == 0 ? 0 : element_count(shape_, 1, shape_.size());
  const auto width = static_cast<std::int64_t>(bytes_of(type_));
  for (std::int64_t line = 0; line < lines;) {
    const Tensor piece = read({std::min(divide_up(kElementsPerRead, length), lines - line), length});
    for (std::int64_t i = 0; i < piece.shape()[0]; ++i, ++line)
      std::memcpy(kept.bytes() + line * count * width, piece.bytes() + (i * length + first) * width, count * width);
  }
  Shape axes = all_axes(shape_.size());
  std::ranges::reverse(axes);
  return transposed(kept, axes);
}

std::string npy_header(ElementType type, const Shape& shape) {
  const auto* code = std::ranges::find(kCodes, type, &std::pair<std::string_view, ElementType>::second);
  if (code == std::end(kCodes)) fail_unsupported("NumPy has no type for {}", type);
  std::string header = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                            bytes_of(type) == 1 ? '|' : '<', code->first, listed(shape), shape.size() == 1 ? "," : "");
  constexpr std::int64_t kPrefixSize = 10, kAlignment = 64;
  header.resize(round_up(kPrefixSize + std::ssize(header) + 1, kAlignment) - kPrefixSize, ' ');
  header.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size() & 0xff),
                                     static_cast<char>(header.size() >> 8)};
  return std::string(kMagic).append(version_and_length, sizeof version_and_length) + header;
}

}  // namespace qfuse::data
