# The plugin for ONNX Runtime. It needs that library's headers, but links nothing of it.
find_path(QFUSE_INSTALLED_ONNXRUNTIME onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
set(onnxruntime_headers "${QFUSE_INSTALLED_ONNXRUNTIME}")
set(api_version 0)
if(onnxruntime_headers)
  file(STRINGS "${onnxruntime_headers}/onnxruntime_c_api.h" api_version REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${api_version}")
endif()
if(api_version LESS 24)
  qfuse_download(onnxruntime-cpp==1.24.2 onnxruntime_prefix)
  set(onnxruntime_headers "${onnxruntime_prefix}/include/onnxruntime/core/session")
endif()
target_include_directories(qfuse_provider SYSTEM PRIVATE "${onnxruntime_headers}")

add_library(qfuse_provider_plugin MODULE $<TARGET_OBJECTS:qfuse_provider>)
target_link_libraries(qfuse_provider_plugin PRIVATE qfuse::runtime)
set_target_properties(qfuse_provider_plugin PROPERTIES OUTPUT_NAME qfuse_provider LINKER_LANGUAGE CXX
                                                       LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(script "${PROJECT_BINARY_DIR}/qfuse_provider.map")
file(CONFIGURE OUTPUT "${script}" CONTENT "{\nglobal:\nCreateEpFactories;\nReleaseEpFactory;\nlocal: *;\n};\n")
# It is never unloaded, since the host's threads hold some of its memory until they end.
target_link_options(qfuse_provider_plugin PRIVATE "LINKER:--version-script=${script}" LINKER:--as-needed LINKER:-z,nodelete)
