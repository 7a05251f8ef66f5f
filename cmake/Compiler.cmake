set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

find_program(QFUSE_CCACHE ccache)
if(QFUSE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${QFUSE_CCACHE}")
endif()

add_compile_options(
  -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor
  -Wno-missing-field-initializers # designated initializers leave out what has a default
  -ffp-contract=off # a multiply-add that the compiler fuses would round differently on each instruction set
  -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # False alarms inside GCC 12's own std::string and AVX-512 headers (GCC bugs 105329 and 105593).
  add_compile_options(-Wno-restrict -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
if(QFUSE_WERROR)
  add_compile_options(-Werror)
endif()
if(QFUSE_SANITIZE)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "QFUSE_SANITIZE needs Clang. Delete ${PROJECT_BINARY_DIR}, and use the preset \"sanitize\".")
  endif()
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
                      -fno-sanitize=function,object-size -fsanitize-address-use-after-return=never) # costly to compile
  # Abseil and protobuf lay their classes out by these two, and their libraries are release builds.
  add_compile_definitions(NDEBUG NDEBUG_SANITIZER _GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(QFUSE_X86 ON)
endif()

# Most of a file's compile time goes to the same headers and templates, so files are compiled in batches.
function(qfuse_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${QFUSE_UNITY} UNITY_BUILD_BATCH_SIZE 32)
endfunction()

# Replaces a release build's -O3, which only loops over the elements of tensors repay.
function(qfuse_optimize level)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:${level}>")
  endforeach()
endfunction()
