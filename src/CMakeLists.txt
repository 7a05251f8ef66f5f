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
endfunction()

qfuse_module(core Eigen3::Eigen)
qfuse_module(kernels qfuse::core xsimd OpenMP::OpenMP_CXX)
qfuse_module(image qfuse::core JPEG::JPEG PNG::PNG)
qfuse_module(graph qfuse::core)
qfuse_module(io qfuse::graph ONNX::onnx protobuf::libprotobuf libzip::zip)
qfuse_module(qdq qfuse::graph)
qfuse_module(runtime qfuse::qdq qfuse::kernels Eigen3::Eigen)
qfuse_module(calibrate qfuse::runtime qfuse::kernels)
qfuse_module(compare qfuse::runtime)
qfuse_module(audit qfuse::runtime qfuse::io)
qfuse_module(api qfuse::io qfuse::image qfuse::calibrate qfuse::compare qfuse::audit nlohmann_json::nlohmann_json)
add_library(qfuse::qfuse ALIAS qfuse_api)
target_compile_definitions(qfuse_api PRIVATE QFUSE_VERSION="${PROJECT_VERSION}")

include("${PROJECT_SOURCE_DIR}/cmake/ArmKernels.cmake")
if(QFUSE_X86)
  set(avx2 -mavx2 -mfma)
  set(avx512 ${avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw)
  set_property(SOURCE kernels/avx2/tiles.cpp kernels/avx2/vectors.cpp PROPERTY COMPILE_OPTIONS ${avx2})
  set_property(SOURCE kernels/avx_vnni/tiles.cpp PROPERTY COMPILE_OPTIONS ${avx2} -mavxvnni)
  set_property(SOURCE kernels/avx512bw/tiles.cpp kernels/avx512bw/vectors.cpp PROPERTY COMPILE_OPTIONS ${avx512})
  set_property(SOURCE kernels/avx512_vnni/tiles.cpp PROPERTY COMPILE_OPTIONS ${avx512} -mavx512vnni)
endif()
