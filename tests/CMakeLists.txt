include(Catch)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/fuzz/[^/]*$")
add_executable(unit-tests ${sources})
target_include_directories(unit-tests PRIVATE . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(unit-tests PRIVATE qfuse::qfuse fmt::fmt Catch2::Catch2WithMain)
set_property(SOURCE qdq/operators_page_test.cpp runtime/node_cases_test.cpp
             PROPERTY COMPILE_DEFINITIONS QFUSE_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
# They take far longer to compile than to run.
target_compile_options(unit-tests PRIVATE $<IF:$<BOOL:${QFUSE_SANITIZE}>,-O0,-O1>)
qfuse_unity(unit-tests)
catch_discover_tests(unit-tests)
if(QFUSE_SANITIZE)
  target_sources(quantize-model PRIVATE support/leak_suppressions.cpp)
endif()
add_subdirectory(fuzz)

# The examples are a project of their own. This target is never built: it gives clang-tidy their compile commands.
file(GLOB_RECURSE examples CONFIGURE_DEPENDS ../examples/*.c ../examples/*.cpp)
list(FILTER examples EXCLUDE REGEX "/onnxruntime_host/")
add_library(linted_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(linted_examples PRIVATE qfuse::qfuse)

if(QFUSE_X86)
  # The integer tiles once more, without their instruction sets' flags and under other names, against SIMDe.
  set(tiles avx2 avx_vnni avx512bw avx512_vnni)
  list(TRANSFORM tiles REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/kernels/\\0/tiles.cpp")
  add_library(emulated_tiles OBJECT ${tiles})
  target_include_directories(emulated_tiles PRIVATE "${PROJECT_SOURCE_DIR}/src")
  if(QFUSE_INSTALLED_SIMDE)
    target_include_directories(emulated_tiles SYSTEM PRIVATE "${QFUSE_INSTALLED_SIMDE}")
  else()
    target_include_directories(emulated_tiles SYSTEM PRIVATE "${QFUSE_DOWNLOADED}/include")
  endif()
  target_compile_definitions(emulated_tiles PRIVATE QFUSE_EMULATE_X86 SIMDE_NO_NATIVE)
  foreach(name Avx2 AvxVnni Avx512bw Avx512Vnni)
    target_compile_definitions(emulated_tiles PRIVATE k${name}Tiles=kEmulated${name}Tiles)
  endforeach()
  # SIMDe's sums overflow signed integers where the instructions wrap.
  target_compile_options(emulated_tiles PRIVATE -O1 -fno-inline -fwrapv -fno-sanitize=all -Wno-psabi)
  set_target_properties(emulated_tiles PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(unit-tests PRIVATE emulated_tiles)

  if(CMAKE_BUILD_TYPE STREQUAL "Release")
    add_test(NAME "code compiled for one instruction set shares no function with other code"
             COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:qfuse_kernels>,INCLUDE,/kernels/avx>"
                     -P "${CMAKE_CURRENT_SOURCE_DIR}/kernels/check_symbols.cmake")
  endif()
endif()
