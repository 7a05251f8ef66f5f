# The installed package: two shared libraries made of the static ones' objects, the program, and what they load.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Writes a linker script that exports `patterns`, the C++ classes and functions that `headers` declare, and nothing else.
function(qfuse_export_only target headers patterns)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  foreach(header IN LISTS headers)
    file(READ "${header}" text)
    string(REGEX MATCHALL "\n(class [A-Za-z]+|[A-Za-z][^\n(=]* [a-z_]+\\()" declarations "${text}")
    foreach(declaration IN LISTS declarations)
      string(REGEX MATCH "([A-Za-z_]+)\\(?$" ignored "${declaration}")
      string(LENGTH "${CMAKE_MATCH_1}" length)
      foreach(kind N NK TIN TSN TVN) # functions, const members, and a class's type information and table
        list(APPEND patterns "_Z${kind}5qfuse${length}${CMAKE_MATCH_1}*")
      endforeach()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES patterns)
  list(JOIN patterns ";\n" lines)
  set(script "${PROJECT_BINARY_DIR}/${target}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "{\nglobal:\n${lines};\nlocal: *;\n};\n")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" LINKER:--no-undefined LINKER:--as-needed)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

# It holds all of `modules`, and of the modules below them what those call.
function(qfuse_shared_library target modules file export_name)
  add_library(${target} SHARED)
  foreach(module IN LISTS modules)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:qfuse_${module}>)
    target_link_libraries(${target} PRIVATE qfuse_${module})
  endforeach()
  set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES "") # without the downloaded C++ runtime
  target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  set_target_properties(
    ${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${export_name} LINKER_LANGUAGE CXX
                         LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib" VERSION ${PROJECT_VERSION}
                         SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} INSTALL_RPATH "$ORIGIN/qfuse")
  file(RELATIVE_PATH to_headers "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/qfuse.pc.in" ${file}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${file}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

set(headers_folder "${PROJECT_SOURCE_DIR}/include/qfuse")
file(GLOB headers CONFIGURE_DEPENDS "${headers_folder}/*.h")
list(FILTER headers EXCLUDE REGEX "/(kernels|c_api)\\.h$")
qfuse_shared_library(qfuse_shared "api;folders;pipeline;options;targets;data;io;metrics;core" qfuse qfuse)
qfuse_export_only(qfuse_shared "${headers}" "qfuse_*")
qfuse_shared_library(qfuse_kernels_shared kernels qfuse-kernels kernels)
qfuse_export_only(qfuse_kernels_shared "${headers_folder}/error.h" "_ZN5qfuse7compute*")
add_custom_target(installable DEPENDS quantize-model qfuse_shared qfuse_kernels_shared)

if(QFUSE_PROVIDER)
  add_dependencies(installable qfuse_provider_plugin)
  set_target_properties(qfuse_provider_plugin PROPERTIES EXPORT_NAME provider INSTALL_RPATH "$ORIGIN/qfuse"
                                                         INTERFACE_LINK_LIBRARIES "")
  install(TARGETS qfuse_provider_plugin EXPORT qfuse RUNTIME_DEPENDENCY_SET loaded
          LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endif()

file(RELATIVE_PATH to_libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(quantize-model PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}/qfuse")
install(TARGETS quantize-model RUNTIME_DEPENDENCY_SET loaded)
install(TARGETS qfuse_shared qfuse_kernels_shared EXPORT qfuse RUNTIME_DEPENDENCY_SET loaded)
install(DIRECTORY "${headers_folder}" TYPE INCLUDE)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" TYPE DOC)

# Downloaded libraries come along, in a folder where they are in nobody's way. Installed ones stay the system's.
if(QFUSE_DOWNLOADED)
  string(REGEX REPLACE "[][+.*?^$()|]" "." downloaded_pattern "${QFUSE_DOWNLOADED}")
  install(RUNTIME_DEPENDENCY_SET loaded DESTINATION "${CMAKE_INSTALL_LIBDIR}/qfuse"
          DIRECTORIES "${QFUSE_DOWNLOADED}/lib" PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread)\\.so)"
          POST_INCLUDE_REGEXES "^${downloaded_pattern}/" POST_EXCLUDE_REGEXES ".*")
endif()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/qfuse")
install(EXPORT qfuse NAMESPACE qfuse:: FILE qfuseConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(qfuseConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/qfuseConfigVersion.cmake" DESTINATION "${package_folder}")
