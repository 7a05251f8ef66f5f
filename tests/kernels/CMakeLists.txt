# The kernels and their tests as a project of its own, which needs no onnx. `./dev test --arm` cross-compiles it.
# In the main project, these tests are a part of unit-tests.
cmake_minimum_required(VERSION 3.21)
project(qfuse_arm_tests LANGUAGES CXX)
if(NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(FATAL_ERROR "This project needs the toolchain file cmake/aarch64-linux-gnu.cmake. Run ./dev test --arm")
endif()

get_filename_component(root ../.. ABSOLUTE)
set(QFUSE_WERROR ON)
include("${root}/cmake/Compiler.cmake")
include("${root}/cmake/ArmKernels.cmake")
add_compile_options(-Wno-psabi) # notes on how GCC 10 changed the passing of arguments

# Every library is used as headers only, so the packages for the host's CPU serve.
set(QFUSE_HEADERS "" CACHE PATH "A folder with the headers of Eigen, xsimd, fmt and Catch2 2")
include_directories(SYSTEM "${QFUSE_HEADERS}" "${QFUSE_HEADERS}/eigen3")
include_directories(header_only "${root}/include" "${root}/src" "${root}/tests")
add_compile_definitions(FMT_HEADER_ONLY)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${root}/src/core/*.cpp" "${root}/src/kernels/*.cpp")
list(FILTER sources EXCLUDE REGEX "/kernels/avx[^/]*/[^/]*$")
add_library(kernels STATIC ${sources})
target_link_libraries(kernels PRIVATE OpenMP::OpenMP_CXX Threads::Threads)

file(GLOB tests CONFIGURE_DEPENDS *.cpp)
file(CONFIGURE OUTPUT main.cpp CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
set_property(SOURCE "${PROJECT_BINARY_DIR}/main.cpp" PROPERTY COMPILE_OPTIONS -O0)
add_executable(kernel-tests ${tests} "${PROJECT_BINARY_DIR}/main.cpp")
target_link_libraries(kernel-tests PRIVATE kernels)
target_compile_options(kernel-tests PRIVATE -O1)

enable_testing()
# Runs every test on one of QEMU's CPUs, which stops at an instruction that it lacks.
# One failure ends the run, because printing many large vectors takes minutes there.
function(test_on cpu expected_isas)
  add_test(NAME "${cpu}: ${expected_isas}" COMMAND kernel-tests --abort "~[.],[emulator]")
  set_tests_properties("${cpu}: ${expected_isas}" PROPERTIES
                       ENVIRONMENT "QEMU_CPU=${cpu};QFUSE_EXPECTED_ISAS=${expected_isas}")
endfunction()
test_on(cortex-a53 "scalar neon")
test_on(neoverse-n1 "scalar neon neon-dotprod")
test_on(max "scalar neon neon-dotprod neon-i8mm")

add_test(NAME "code compiled for one instruction set shares no function with other code"
         COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:kernels>,INCLUDE,/kernels/neon_>"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake")
