// The two functions that ONNX Runtime looks for in a plugin, and the factory that they hand out.
#include "core/error.h"
#include "provider/provider.h"

namespace qfuse::provider {
namespace {

/// Tensors stay in the host's own memory, so there is no allocator, transfer or stream.
struct Factory : OrtEpFactory {
  Factory() : OrtEpFactory{} {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory*) noexcept -> const char* { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept -> const char* { return "qfuse"; };
    GetVendorId = [](const OrtEpFactory*) noexcept -> std::uint32_t { return 0; };
    GetVersion = [](const OrtEpFactory*) noexcept -> const char* { return QFUSE_VERSION; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices, std::size_t count,
                             OrtEpDevice** taken, std::size_t room, std::size_t* taken_count) noexcept {
      return status_of([&] {
        *taken_count = 0;
        for (std::size_t i = 0; i < count && *taken_count < std::min<std::size_t>(room, 1); ++i) {
          if (Ort::ConstHardwareDevice(devices[i]).Type() != OrtHardwareDeviceType_CPU) continue;
          Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(self, devices[i], nullptr, nullptr, taken));
          *taken_count = 1;
        }
      });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, std::size_t,
                  const OrtSessionOptions* options, const OrtLogger*, OrtEp** provider) noexcept {
      return status_of([&] { *provider = std::make_unique<Provider>(*options).release(); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept -> OrtStatus* {
      *allocator = nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }
};

}  // namespace
}  // namespace qfuse::provider

// NOLINTBEGIN(readability-identifier-naming): the host looks for these names
extern "C" OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* host,
                                        const OrtLogger* /*logger*/, OrtEpFactory** factories, std::size_t room,
                                        std::size_t* count) {
  using namespace qfuse::provider;
  const OrtApi* api = host->GetApi(kApiVersion);
  Ort::InitApi(api ? api : host->GetApi(1));  // the first version can make a status too
  return status_of([&] {
    if (!api)
      qfuse::fail_unsupported("qfuse's plugin needs ONNX Runtime 1.{} or later, found {}", kApiVersion,
                              host->GetVersionString());
    qfuse::ensure(room > 0, "the host has room for a factory");
    factories[0] = new Factory;
    *count = 1;
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<qfuse::provider::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
