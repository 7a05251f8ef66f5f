// Python's arguments as the library's. All functions need the GIL; the callbacks that they make take it themselves.
#pragma once

#include <nanobind/nanobind.h>

#include "qfuse/qfuse.h"

namespace qfuse::python {

namespace nb = nanobind;

/// A view of a contiguous Python buffer.
class Buffer {
 public:
  explicit Buffer(nb::handle object);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  template <class T = std::byte>
  std::span<const T> values() const {
    return {static_cast<const T*>(view_.buf), static_cast<std::size_t>(view_.len) / sizeof(T)};
  }

 private:
  Py_buffer view_{};
};

/// Copies a dict of (element type, shape, buffer), since a generator may reuse its arrays.
Sample sample_from(nb::handle tensors);

/// `data` is a path, or an iterator of such dicts with their number or None.
std::unique_ptr<DataSource> source_from(nb::handle data, const Model& model, bool fill_last_batch);
std::unique_ptr<DataSource> source_from(nb::handle data, const Folder& folder);

/// For each row of the table of options: its keyword, an example of its value, its flag and its help.
nb::list quantize_keywords();

// In `given`, None stands for the default. The results refer to its callbacks, so it must outlive them.
RunOptions run_options(const nb::dict& given);
QuantizeOptions quantize_options(const nb::dict& given);
CompareOptions compare_options(const nb::dict& given);
StatisticsOptions statistics_options(const nb::dict& given);

}  // namespace qfuse::python
