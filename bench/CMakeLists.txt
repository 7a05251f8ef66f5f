add_executable(kernel-benchmarks kernel_benchmarks.cpp onednn_layer.cpp register_loop.cpp)
target_include_directories(kernel-benchmarks PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(kernel-benchmarks PRIVATE qfuse::kernels benchmark::benchmark)

# Optional. ./dev bench installs it in this folder.
find_package(dnnl 3 CONFIG QUIET HINTS "${QFUSE_DOWNLOAD_DIR}/onednn")
if(dnnl_FOUND)
  set_property(SOURCE onednn_layer.cpp PROPERTY COMPILE_DEFINITIONS QFUSE_HAS_ONEDNN)
  target_link_libraries(kernel-benchmarks PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
endif()

add_executable(feature-timer feature_timer.cpp)
target_link_libraries(feature-timer PRIVATE qfuse::qfuse)
