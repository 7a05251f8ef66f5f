// Errors, models and data.
#include <cstring>

#include "api/c/handles.h"
#include "core/element_type.h"

namespace qfuse::c {
namespace {

/// Of a fixed size, so that reporting a lack of memory needs none.
thread_local std::array<char, 4096> last_error{};

qfuse_status failed(qfuse_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

struct CallbackStatus : std::runtime_error {
  CallbackStatus(qfuse_status returned, const std::string& message) : runtime_error(message), status(returned) {}

  qfuse_status status;
};

class CallbackSource : public DataSource {
 public:
  CallbackSource(qfuse_next_sample callback, void* user) : callback_(callback), user_(user) {}

  std::optional<Sample> next() override {
    const qfuse_tensor* tensors = nullptr;
    std::size_t count = 0;
    check_callback(callback_(user_, &tensors, &count), "data");
    if (count == 0) return std::nullopt;
    ++given_;
    return sample_of(tensors, count);
  }

  std::string name() const override { return given_ == 0 ? "the data" : text("sample {}", given_ - 1); }

 private:
  qfuse_next_sample callback_;
  void* user_;
  std::size_t given_ = 0;
};

}  // namespace

qfuse_status guarded(FunctionRef<void()> body) noexcept {
  try {
    body();
    return QFUSE_OK;
  } catch (const CallbackStatus& error) {
    return failed(error.status, error.what());
  } catch (const InputError& error) {
    return failed(QFUSE_BAD_INPUT, error.what());
  } catch (const UnsupportedError& error) {
    return failed(QFUSE_UNSUPPORTED, error.what());
  } catch (const std::bad_alloc&) {
    return failed(QFUSE_OUT_OF_MEMORY, "the job needs more memory than this machine has");
  } catch (const std::exception& error) {
    return failed(QFUSE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(QFUSE_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

void check_callback(qfuse_status status, const char* callback) {
  if (status != QFUSE_OK) throw CallbackStatus(status, text("the {} callback ended the job", callback));
}

Sample sample_of(const qfuse_tensor* tensors, std::size_t count) {
  Sample sample;
  if (count > 0) required(tensors, "tensors");
  for (const qfuse_tensor& given : std::span(tensors, count)) {
    const std::string name = given.name ? given.name : "";
    const auto type = static_cast<ElementType>(given.type);
    if (given.type < 0 || type > ElementType::int2 || bits_of(type) == 0)
      fail_input("tensor \"{}\": {} is no numeric element type", name, given.type);
    if (given.rank > 0) required(given.shape, "a tensor's shape");
    Tensor tensor(type, Shape(given.shape, given.shape + given.rank));
    if (tensor.size() > 0) std::memcpy(tensor.bytes(), required(given.data, "a tensor's data"), tensor.byte_size());
    if (!sample.emplace(name, std::move(tensor)).second) fail_input("tensor \"{}\" is given twice", name);
  }
  return sample;
}

}  // namespace qfuse::c

using namespace qfuse;
using namespace qfuse::c;

const char* qfuse_last_error() { return last_error.data(); }

const char* qfuse_version() { return QFUSE_VERSION; }

qfuse_status qfuse_model_load(const char* path, qfuse_model** model) {
  return create(model, [&] { return qfuse_model{Model::load(required(path, "path"))}; });
}

qfuse_status qfuse_model_from_bytes(const void* bytes, size_t size, qfuse_model** model) {
  return create(model, [&] {
    return qfuse_model{Model::from_bytes({static_cast<const std::byte*>(required(bytes, "bytes")), size})};
  });
}

qfuse_status qfuse_model_save(const qfuse_model* model, const char* path) {
  return guarded([&] { required(model, "model")->model.save(required(path, "path")); });
}

qfuse_status qfuse_model_to_bytes(const qfuse_model* model, void** bytes, size_t* size) {
  return guarded([&] {
    *required(bytes, "bytes") = nullptr;
    *required(size, "size") = 0;
    const std::vector<std::byte> encoded = required(model, "model")->model.to_bytes();
    *bytes = std::malloc(encoded.size());
    if (!*bytes) throw std::bad_alloc();
    std::memcpy(*bytes, encoded.data(), encoded.size());
    *size = encoded.size();
  });
}

const char* qfuse_model_input(const qfuse_model* model, size_t index) {
  return model ? string_at(model->inputs, index) : nullptr;
}

const char* qfuse_model_output(const qfuse_model* model, size_t index) {
  return model ? string_at(model->outputs, index) : nullptr;
}

void qfuse_model_free(qfuse_model* model) { delete model; }

qfuse_status qfuse_data_open(const char* path, const qfuse_model* model, qfuse_data** data) {
  return create(data, [&] { return qfuse_data{open_data(required(path, "path"), required(model, "model")->model)}; });
}

qfuse_status qfuse_data_from_callback(qfuse_next_sample next, void* user, qfuse_data** data) {
  return create(data, [&] { return qfuse_data{std::make_unique<CallbackSource>(required(next, "next"), user)}; });
}

void qfuse_data_free(qfuse_data* data) { delete data; }
