#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace qfuse {

/// The numbers are those of ONNX's TensorProto.DataType.
enum class ElementType : std::int32_t {
  undefined,
  float32,
  uint8,
  int8,
  uint16,
  int16,
  int32,
  int64,
  string,
  boolean,
  float16,
  float64,
  uint32,
  uint64,
  complex64,
  complex128,
  bfloat16,
  float8e4m3fn,
  float8e4m3fnuz,
  float8e5m2,
  float8e5m2fnuz,
  uint4,
  int4,
  float4e2m1,
  float8e8m0,
  uint2,
  int2,
};

std::string_view name_of(ElementType type);

template <class T>
consteval ElementType element_type_of() {
  if (std::is_same_v<T, float>) return ElementType::float32;
  if (std::is_same_v<T, double>) return ElementType::float64;
  if (std::is_same_v<T, bool>) return ElementType::boolean;
  if (std::is_same_v<T, std::uint8_t>) return ElementType::uint8;
  if (std::is_same_v<T, std::int8_t>) return ElementType::int8;
  if (std::is_same_v<T, std::uint16_t>) return ElementType::uint16;
  if (std::is_same_v<T, std::int16_t>) return ElementType::int16;
  if (std::is_same_v<T, std::uint32_t>) return ElementType::uint32;
  if (std::is_same_v<T, std::int32_t>) return ElementType::int32;
  if (std::is_same_v<T, std::uint64_t>) return ElementType::uint64;
  if (std::is_same_v<T, std::int64_t>) return ElementType::int64;
  return ElementType::undefined;
}

using Shape = std::vector<std::int64_t>;

/// A dense, row-major array. Copies share their elements; clone() makes an independent one.
class Tensor {
 public:
  Tensor() = default;

  /// All elements are zero.
  Tensor(ElementType type, Shape shape);

  /// Uses `storage`, which must hold byte_size() bytes and be aligned for the element type.
  Tensor(ElementType type, Shape shape, std::shared_ptr<std::byte> storage);

  /// Copies `values`, whose count must match `shape`.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(element_type_of<T>(), std::move(shape));
    tensor.expect_size(values.size());
    std::copy(values.begin(), values.end(), tensor.values<T>().begin());
    return tensor;
  }

  ElementType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  std::size_t rank() const { return shape_.size(); }
  std::size_t size() const { return size_; }
  std::size_t byte_size() const;

  std::byte* bytes() { return storage_.get(); }
  const std::byte* bytes() const { return storage_.get(); }

  /// Throws InputError unless T is the element type.
  template <class T>
  std::span<T> values() {
    expect_type(element_type_of<T>());
    return {reinterpret_cast<T*>(bytes()), size_};
  }

  template <class T>
  std::span<const T> values() const {
    expect_type(element_type_of<T>());
    return {reinterpret_cast<const T*>(bytes()), size_};
  }

  /// The same elements, shared, in another shape of the same size.
  Tensor reshaped(Shape shape) const;

  Tensor clone() const;

 private:
  void expect_type(ElementType type) const;
  void expect_size(std::size_t size) const;

  ElementType type_ = ElementType::undefined;
  Shape shape_;
  std::size_t size_ = 0;
  std::shared_ptr<std::byte> storage_;
};

}  // namespace qfuse
