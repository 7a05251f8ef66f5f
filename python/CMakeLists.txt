find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS src/arguments.cpp src/module.cpp src/results.cpp)
target_link_libraries(_native PRIVATE qfuse_front_end)
# Keeps the library's symbols from meeting those of another copy in the process.
target_link_options(_native PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>")
target_compile_options(nanobind-static PRIVATE -w) # not our code

if(SKBUILD)
  # build_backend.py follows these paths, and copies the libraries into the wheel.
  set_target_properties(_native quantize-model qfuse_provider_plugin PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _native qfuse_provider_plugin LIBRARY DESTINATION qfuse COMPONENT wheel)
  install(TARGETS quantize-model RUNTIME DESTINATION qfuse/bin COMPONENT wheel)
else()
  # With this folder on PYTHONPATH, `import qfuse` gives the checkout's sources.
  set(package "${CMAKE_CURRENT_BINARY_DIR}/qfuse")
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
  file(MAKE_DIRECTORY "${package}")
  add_dependencies(_native qfuse_provider_plugin)
  file(CREATE_LINK "${PROJECT_BINARY_DIR}/lib/libqfuse_provider.so" "${package}/libqfuse_provider.so" SYMBOLIC)
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/qfuse" qfuse/*.py qfuse/ort)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/qfuse/${entry}" "${package}/${entry}" SYMBOLIC)
  endforeach()
endif()
