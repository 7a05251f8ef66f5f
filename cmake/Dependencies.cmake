# Finds each dependency, and downloads the pinned build of those that are missing or too old.

option(QFUSE_DOWNLOAD "Download missing dependencies from conda-forge" ON)
if(DEFINED ENV{XDG_CACHE_HOME})
  set(default_cache "$ENV{XDG_CACHE_HOME}/qfuse")
else()
  set(default_cache "$ENV{HOME}/.cache/qfuse")
endif()
set(QFUSE_DOWNLOAD_DIR "${default_cache}" CACHE PATH "Where downloaded dependencies are kept")

# CMake package | oldest version that serves | pinned conda-forge packages
set(dependencies
    "ONNX|1.22|libonnx==1.22.0 libprotobuf==7.35.1"
    "re2|10|re2==2023.03.02" # later builds need a newer C++ runtime than the one that Python may have loaded
    "Eigen3|3.4|eigen==5.0.1"
    "xsimd|14|xsimd==14.2.0"
    "fmt|11|fmt==12.2.0"
    "libzip|1.10|libzip==1.12.1 zlib==1.3.2"
    "JPEG|62|libjpeg-turbo==3.2.0"
    "PNG|1.6|libpng==1.6.59 zlib==1.3.2"
    "CLI11|2.4|cli11==2.7.2"
    "nlohmann_json|3.11|nlohmann_json==3.12.0"
    "indicators|2.3|indicators==2.3")
if(QFUSE_TESTS)
  list(APPEND dependencies "Catch2|3.4|catch2==3.16.0")
endif()
if(QFUSE_BENCHMARKS)
  list(APPEND dependencies "benchmark|1.8|benchmark==1.9.5")
endif()

# Distributions ship these without configuration files, so CMake's own modules find them.
set(found_by_module JPEG PNG)

# Sets `result` to a folder that holds the packages. Each set of pins has its own, so builds can share the cache.
function(qfuse_download pins result)
  list(JOIN pins ", " names)
  if(NOT QFUSE_DOWNLOAD)
    message(FATAL_ERROR "QFUSE_DOWNLOAD is off, and these are missing or too old: ${names}")
  endif()
  string(SHA256 key "${CMAKE_HOST_SYSTEM_PROCESSOR};${pins}")
  string(SUBSTRING "${key}" 0 12 key)
  set(prefix "${QFUSE_DOWNLOAD_DIR}/${key}")
  file(LOCK "${prefix}.lock" GUARD FUNCTION)
  if(NOT EXISTS "${prefix}/complete")
    find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
    message(STATUS "Downloading ${names} into ${prefix}")
    execute_process(COMMAND "${Python3_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch_packages.py" "${prefix}" ${pins}
                    RESULT_VARIABLE failed ERROR_VARIABLE errors)
    if(failed)
      message(FATAL_ERROR "Could not download ${names}.\n${errors}\n"
                          "Check the connection to PyPI and conda-forge and configure again, or install these "
                          "packages yourself and name their prefix in CMAKE_PREFIX_PATH.")
    endif()
    file(TOUCH "${prefix}/complete")
  endif()
  set(${result} "${prefix}" PARENT_SCOPE)
endfunction()

# Asks in a separate project, because the configuration files of a package that is too old or half installed can
# define targets or stop with an error.
function(qfuse_is_installed package minimum result)
  set(probe "${PROJECT_BINARY_DIR}/probes/${package}")
  file(REMOVE_RECURSE "${probe}")
  if(package IN_LIST found_by_module)
    set(search "find_package(${package} ${minimum} MODULE REQUIRED)")
  else()
    set(search "find_package(${package} CONFIG REQUIRED)
    if(NOT ${package}_VERSION VERSION_GREATER_EQUAL ${minimum})
      message(FATAL_ERROR old)
    endif()")
  endif()
  file(WRITE "${probe}/CMakeLists.txt" "
    cmake_minimum_required(VERSION 3.21)
    project(probe C CXX)
    ${search}")
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -S "${probe}" -B "${probe}/build" -G "${CMAKE_GENERATOR}"
            "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}" "-DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}"
            "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}"
            "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}"
            "-D${package}_DIR=${${package}_DIR}" "-D${package}_ROOT=${${package}_ROOT}"
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} OFF CACHE INTERNAL "")
  else()
    set(${result} ON CACHE INTERNAL "")
  endif()
endfunction()

# The pins may have changed, so what was found in an earlier download is looked for again. The compiler stays.
get_cmake_property(entries CACHE_VARIABLES)
foreach(entry IN LISTS entries)
  string(FIND "$CACHE{${entry}}" "${QFUSE_DOWNLOAD_DIR}/" position)
  if(position EQUAL 0 AND NOT entry STREQUAL "CMAKE_PREFIX_PATH" AND NOT "$CACHE{${entry}}" MATCHES "/clang-[0-9.]+/")
    unset(${entry} CACHE)
  endif()
endforeach()

set(packages "")
set(missing "")
foreach(dependency IN LISTS dependencies)
  string(REGEX REPLACE "[| ]" ";" fields "${dependency}")
  list(POP_FRONT fields package minimum)
  list(APPEND packages ${package})
  # The answer is kept until the question changes.
  string(MD5 question "${dependency};${CMAKE_PREFIX_PATH}")
  if(NOT DEFINED QFUSE_INSTALLED_${question})
    qfuse_is_installed(${package} ${minimum} QFUSE_INSTALLED_${question})
  endif()
  if(NOT QFUSE_INSTALLED_${question})
    list(APPEND missing ${fields})
  endif()
endforeach()

if(QFUSE_TESTS AND QFUSE_X86)
  # SIMDe has no CMake package. This header came with version 0.8.
  find_path(QFUSE_INSTALLED_SIMDE simde/x86/avx512/dpwssd.h)
  if(NOT QFUSE_INSTALLED_SIMDE)
    list(APPEND missing simde==0.8.2)
  endif()
endif()

if(missing)
  list(REMOVE_DUPLICATES missing)
  qfuse_download("${missing}" QFUSE_DOWNLOADED)
  list(PREPEND CMAKE_PREFIX_PATH "${QFUSE_DOWNLOADED}")
endif()

foreach(package IN LISTS packages)
  if(package IN_LIST found_by_module)
    find_package(${package} MODULE REQUIRED)
  else()
    find_package(${package} CONFIG REQUIRED)
  endif()
endforeach()
find_package(Protobuf CONFIG REQUIRED)

# The downloaded libraries come with the C++ and OpenMP runtimes that they were built against, which may be newer
# than the compiler's. Programs will load those, so they are linked against them too.
if(missing AND EXISTS "${QFUSE_DOWNLOADED}/lib/libstdc++.so.6")
  link_libraries("${QFUSE_DOWNLOADED}/lib/libstdc++.so.6")
endif()
if(missing AND EXISTS "${QFUSE_DOWNLOADED}/lib/libgomp.so.1")
  set(OpenMP_gomp_LIBRARY "${QFUSE_DOWNLOADED}/lib/libgomp.so.1" CACHE FILEPATH "The OpenMP runtime" FORCE)
endif()
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
