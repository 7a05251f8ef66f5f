// NumPy's .npy format.
#pragma once

#include <string>

#include "io/files.h"
#include "qfuse/tensor.h"

namespace qfuse::data {

/// An array whose elements are read piece by piece.
class NpyReader {
 public:
  /// Reads the header, and checks it against the stream's size.
  explicit NpyReader(std::unique_ptr<io::ByteStream> stream);

  const Shape& shape() const { return shape_; }

  ElementType type() const { return type_; }
  bool is_big_endian() const { return big_endian_; }
  bool is_in_fortran_order() const { return fortran_order_; }

  /// The next elements in the file, as many as `shape` holds.
  Tensor read(Shape shape);

  /// The whole array, in C order.
  Tensor read_all();

  /// Some rows of an array in Fortran order, in C order. They are spread over the file, so this reads to its end.
  Tensor read_fortran_rows(std::int64_t first, std::int64_t count);

 private:
  std::unique_ptr<io::ByteStream> stream_;
  ElementType type_;
  Shape shape_;
  bool big_endian_ = false;
  bool fortran_order_ = false;
};

/// What precedes the elements in a file.
std::string npy_header(ElementType type, const Shape& shape);

}  // namespace qfuse::data
