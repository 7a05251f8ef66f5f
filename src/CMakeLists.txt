# Fails the module's build if it includes a header of a module that it does not link, directly or through another.
# The compiler cannot see that, since all modules share one include path.
function(qfuse_check_includes name)
  set(allowed ${name})
  foreach(library IN LISTS ARGN)
    if(library MATCHES "^qfuse::(.+)")
      get_target_property(below qfuse_${CMAKE_MATCH_1} QFUSE_MODULES) # an error unless that module comes earlier
      list(APPEND allowed ${below})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_property(TARGET qfuse_${name} PROPERTY QFUSE_MODULES ${allowed})

  file(GLOB_RECURSE files CONFIGURE_DEPENDS "${name}/*.cpp" "${name}/*.h")
  set(script "${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake")
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/${name}.includes-checked")
  list(JOIN allowed "," allowed)
  add_custom_command(
    OUTPUT "${stamp}"
    COMMAND "${CMAKE_COMMAND}" "-DROOT=${CMAKE_CURRENT_SOURCE_DIR}" -DMODULE=${name} -DALLOWED=${allowed} -P "${script}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}"
    DEPENDS ${files} "${script}"
    COMMENT "Checking what ${name} includes"
    VERBATIM)
  target_sources(qfuse_${name} PRIVATE "${stamp}")
endfunction()

# One static library per folder. A module links only those that come before it.
function(qfuse_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${name}/*.cpp")
  if(NOT QFUSE_X86)
    list(FILTER sources EXCLUDE REGEX "/kernels/avx[^/]*/[^/]*$")
  endif()
  add_library(qfuse_${name} STATIC ${sources})
  add_library(qfuse::${name} ALIAS qfuse_${name})
  # Consumers see the public headers only, so the front ends cannot reach inside.
  target_include_directories(qfuse_${name} PUBLIC "${PROJECT_SOURCE_DIR}/include" PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_features(qfuse_${name} PUBLIC cxx_std_20)
  target_link_libraries(qfuse_${name} PRIVATE fmt::fmt ${ARGN})
  qfuse_check_includes(${name} ${ARGN})
  qfuse_unity(qfuse_${name})
endfunction()

qfuse_module(core Eigen3::Eigen)
qfuse_module(kernels qfuse::core xsimd OpenMP::OpenMP_CXX Threads::Threads)
qfuse_module(image qfuse::core JPEG::JPEG PNG::PNG)
qfuse_module(formats qfuse::core)
qfuse_module(ir qfuse::core)
qfuse_module(io qfuse::ir ONNX::onnx protobuf::libprotobuf)
qfuse_module(data qfuse::io qfuse::image libzip::zip re2::re2 absl::strings)
qfuse_module(qdq qfuse::ir qfuse::formats)
qfuse_module(runtime qfuse::qdq qfuse::kernels Eigen3::Eigen)
if(QFUSE_PROVIDER)
  qfuse_module(provider qfuse::runtime)
  target_compile_definitions(qfuse_provider PRIVATE QFUSE_VERSION="${PROJECT_VERSION}" ORT_API_MANUAL_INIT)
  qfuse_optimize(-O2 qfuse_provider)
endif()
qfuse_module(metrics qfuse::qdq)
qfuse_module(calibrate qfuse::runtime)
qfuse_module(prepare qfuse::runtime qfuse::data)
qfuse_module(targets qfuse::runtime qfuse::io)
qfuse_module(options qfuse::targets nlohmann_json::nlohmann_json)
qfuse_module(pipeline qfuse::options qfuse::prepare qfuse::calibrate qfuse::metrics nlohmann_json::nlohmann_json
             re2::re2 absl::strings)
qfuse_module(harness qfuse::prepare qfuse::metrics)
qfuse_module(folders qfuse::pipeline nlohmann_json::nlohmann_json absl::strings)
qfuse_module(api qfuse::folders qfuse::harness nlohmann_json::nlohmann_json absl::strings)
add_library(qfuse::qfuse ALIAS qfuse_api)
target_compile_definitions(qfuse_api PRIVATE QFUSE_VERSION="${PROJECT_VERSION}")

# The reader's source is part of the library, so that any Python with its packages will do.
set(reader "${PROJECT_SOURCE_DIR}/python/qfuse/_reader.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${reader}")
file(READ "${reader}" reader)
file(CONFIGURE OUTPUT generated/reader_source.inc CONTENT "R\"python(@reader@)python\"" @ONLY)
target_include_directories(qfuse_folders PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

# Front ends see the public headers, and of the inside only the table of options.
add_library(qfuse_front_end INTERFACE)
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/front_end")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/options" "${CMAKE_CURRENT_BINARY_DIR}/front_end/options" SYMBOLIC)
target_include_directories(qfuse_front_end INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/front_end")
target_link_libraries(qfuse_front_end INTERFACE qfuse::qfuse)

# Each folder with a target.cpp is a target.
file(GLOB targets CONFIGURE_DEPENDS targets/*/target.cpp)
list(TRANSFORM targets REPLACE ".*/([^/]+)/target.cpp" "QFUSE_TARGET(\\1)")
list(JOIN targets "" targets)
target_compile_definitions(qfuse_targets PRIVATE "QFUSE_TARGETS=${targets}")

# The first have few loops over tensors, and the others none.
qfuse_optimize("-O2;-ftree-vectorize" qfuse_ir qfuse_io qfuse_data qfuse_qdq qfuse_pipeline qfuse_harness)
qfuse_optimize(-O1 qfuse_prepare qfuse_targets qfuse_options qfuse_folders qfuse_api)

# A small model's time is mostly short calls, which position-independent code would neither inline nor make directly.
foreach(module qfuse_core qfuse_kernels qfuse_runtime)
  target_compile_options(${module} PRIVATE -fno-semantic-interposition -fno-plt)
endforeach()

# The micro-kernels of each instruction set keep their own flags and symbols.
file(GLOB microkernels kernels/*/*.cpp)
set_property(SOURCE ${microkernels} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
# fmt/format.h cannot follow a use of fmt/base.h.
set_property(SOURCE core/error.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
include("${PROJECT_SOURCE_DIR}/cmake/ArmKernels.cmake")
if(QFUSE_X86)
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw)
  set_property(SOURCE kernels/avx2/tiles.cpp kernels/avx2/vectors.cpp PROPERTY COMPILE_OPTIONS ${avx2})
  set_property(SOURCE kernels/avx_vnni/tiles.cpp PROPERTY COMPILE_OPTIONS ${avx2} -mavxvnni)
  set_property(SOURCE kernels/avx512bw/tiles.cpp kernels/avx512bw/vectors.cpp PROPERTY COMPILE_OPTIONS ${avx512})
  set_property(SOURCE kernels/avx512_vnni/tiles.cpp PROPERTY COMPILE_OPTIONS ${avx512} -mavx512vnni)
endif()
