// What the C functions share: the handles, and the way from exceptions to statuses.
#pragma once

#include "core/error.h"
#include "core/function_ref.h"
#include "qfuse/c_api.h"
#include "qfuse/qfuse.h"

// NOLINTBEGIN(readability-identifier-naming): C's names
struct qfuse_model {
  qfuse::Model model;
  std::vector<std::string> inputs = model.input_names();
  std::vector<std::string> outputs = model.output_names();
};

struct qfuse_folder {
  qfuse::Folder folder;
};

/// The views point into `report`, so it is never copied.
struct qfuse_report {
  explicit qfuse_report(qfuse::QuantizeReport source, const qfuse::TaskError& error = {});
  qfuse_report(const qfuse_report&) = delete;

  qfuse::QuantizeReport report;
  std::vector<qfuse_output_error> outputs;
  std::vector<qfuse_float_node> float_nodes;
  qfuse_task_error task;
};

struct qfuse_data {
  std::unique_ptr<qfuse::DataSource> source;
};

struct qfuse_options {
  qfuse::QuantizeOptions options;
  bool has_percentile = false;
};

struct qfuse_statistics {
  qfuse::Statistics statistics;
};
// NOLINTEND(readability-identifier-naming)

namespace qfuse::c {

/// Keeps the message of what `body` throws.
qfuse_status guarded(FunctionRef<void()> body) noexcept;

/// Ends the job with a callback's status.
void check_callback(qfuse_status status, const char* callback);

template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) fail_input("{}: expected a pointer, found NULL", name);
  return pointer;
}

/// For a function that makes one handle, which `make` returns by value.
template <class Handle, class Make>
qfuse_status create(Handle** result, Make make) {
  return guarded([&] {
    *required(result, "the result") = nullptr;
    *result = new Handle(make());
  });
}

template <class T>
const T* item(const std::vector<T>& items, std::size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

inline const char* string_at(const std::vector<std::string>& strings, std::size_t index) {
  return index < strings.size() ? strings[index].c_str() : nullptr;
}

const QuantizeOptions& options_of(const qfuse_options* options);

/// Copies the elements.
Sample sample_of(const qfuse_tensor* tensors, std::size_t count);

}  // namespace qfuse::c
