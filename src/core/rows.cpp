#include "core/rows.h"

#include "core/element_type.h"

namespace qfuse {

Tensor copy_row(const Tensor& tensor, std::int64_t index) {
  Shape shape = tensor.shape();
  shape[0] = 1;
  Tensor row(tensor.type(), std::move(shape));
  const std::size_t bytes = row.size() * bytes_of(row.type());
  std::copy_n(tensor.bytes() + index * bytes, bytes, row.bytes());
  return row;
}

Tensor join_rows(const std::vector<Tensor>& rows) {
  Shape shape = rows[0].shape();
  shape[0] = std::ssize(rows);
  Tensor joined(rows[0].type(), std::move(shape));
  std::byte* target = joined.bytes();
  for (const Tensor& row : rows) target = std::copy_n(row.bytes(), row.size() * bytes_of(row.type()), target);
  return joined;
}

}  // namespace qfuse
