// NumPy's .npy format.
#pragma once

#include <string>

#include "io/files.h"
#include "qfuse/tensor.h"

namespace qfuse::io {

/// An array whose elements are read piece by piece.
class NpyReader {
 public:
  /// Reads the header, and checks it against the stream's size.
  explicit NpyReader(std::unique_ptr<ByteStream> stream);

  const Shape& shape() const { return shape_; }

  /// The next elements, as many as `shape` holds.
  Tensor read(Shape shape);

 private:
  std::unique_ptr<ByteStream> stream_;
  ElementType type_;
  Shape shape_;
};

/// What precedes the elements in a file. Its size does not depend on the first dimension, so it can be rewritten
/// once that is known.
std::string npy_header(ElementType type, const Shape& shape);

}  // namespace qfuse::io
