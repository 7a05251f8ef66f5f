add_executable(kernel-benchmarks kernel_benchmarks.cpp)
target_include_directories(kernel-benchmarks PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(kernel-benchmarks PRIVATE qfuse::kernels benchmark::benchmark)
