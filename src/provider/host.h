// ONNX Runtime, as the plugin sees it: a table of functions that the host hands over on loading.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <exception>

namespace qfuse::provider {

/// That of ONNX Runtime 1.23, the first in which a plugin can compile a part of a graph. Nothing newer is called.
inline constexpr std::uint32_t kApiVersion = 23;

/// For each function that the host calls, since no exception may cross into it. On ORT_EP_FAIL, a Python
/// session would drop the plugin for good, even if one input was to blame.
template <class Work>
OrtStatus* status_of(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, "qfuse met an unknown error");
  }
}

}  // namespace qfuse::provider
