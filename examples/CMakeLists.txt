# A project of its own, built against the installed package.
cmake_minimum_required(VERSION 3.21)
project(qfuse_examples C CXX)

find_package(qfuse 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(c-program c_program/quantize.c)
target_link_libraries(c-program PRIVATE qfuse::qfuse)

add_executable(tiny-engine tiny_engine/engine.cpp)
target_link_libraries(tiny-engine PRIVATE qfuse::kernels Threads::Threads)

find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime)
if(ONNXRUNTIME_INCLUDE AND ONNXRUNTIME_LIBRARY)
  add_library(onnxruntime INTERFACE)
  target_include_directories(onnxruntime SYSTEM INTERFACE "${ONNXRUNTIME_INCLUDE}")
  target_link_libraries(onnxruntime INTERFACE "${ONNXRUNTIME_LIBRARY}")
  # A conda build brings its C++ runtime, which may be newer than the compiler's.
  get_filename_component(folder "${ONNXRUNTIME_LIBRARY}" DIRECTORY)
  if(EXISTS "${folder}/libstdc++.so.6")
    target_link_libraries(onnxruntime INTERFACE "${folder}/libstdc++.so.6")
  endif()

  add_executable(onnxruntime-host onnxruntime_host/host.cpp)
  target_link_libraries(onnxruntime-host PRIVATE qfuse::qfuse onnxruntime)

  if(TARGET qfuse::provider)
    add_executable(with-plugin onnxruntime_host/with_plugin.cpp)
    target_compile_features(with-plugin PRIVATE cxx_std_20)
    target_compile_definitions(with-plugin PRIVATE "QFUSE_PLUGIN=\"$<TARGET_FILE:qfuse::provider>\"")
    target_link_libraries(with-plugin PRIVATE onnxruntime)
  endif()
else()
  message(STATUS "Leaving out onnxruntime-host and with-plugin: name ONNX Runtime's prefix in CMAKE_PREFIX_PATH to get them")
endif()
