cmake_minimum_required(VERSION 3.21)
project(qfuse VERSION 0.1.0 DESCRIPTION "A quantization toolkit for ONNX models" LANGUAGES C CXX)

option(QFUSE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_BENCHMARKS "Build the kernel benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_INSTALL "Build the shared libraries, and add the rules that install the package" ${PROJECT_IS_TOP_LEVEL})
option(QFUSE_WERROR "Treat warnings as errors" OFF)
option(QFUSE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
add_subdirectory(tools)
if(QFUSE_INSTALL AND NOT QFUSE_SANITIZE AND NOT SKBUILD) # a wheel has its own layout
  include(cmake/Install.cmake)
endif()
if(QFUSE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(QFUSE_BENCHMARKS)
  add_subdirectory(bench)
endif()
