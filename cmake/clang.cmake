# The toolchain of the sanitize preset: conda-forge's Clang, which brings libFuzzer, with this system's own headers.
set(clang_version 22.1.0)
if(DEFINED ENV{XDG_CACHE_HOME})
  set(clang_prefix "$ENV{XDG_CACHE_HOME}/qfuse/clang-${clang_version}")
else()
  set(clang_prefix "$ENV{HOME}/.cache/qfuse/clang-${clang_version}")
endif()

if(NOT EXISTS "${clang_prefix}/complete")
  set(clang_packages clangxx compiler-rt lld llvm-tools) # the last has the symbolizer
  list(TRANSFORM clang_packages APPEND "==${clang_version}")
  message(NOTICE "Downloading Clang ${clang_version} into ${clang_prefix}")
  execute_process(COMMAND python3 "${CMAKE_CURRENT_LIST_DIR}/fetch_packages.py" "${clang_prefix}" ${clang_packages} llvm-openmp
                  COMMAND_ERROR_IS_FATAL ANY)
  file(TOUCH "${clang_prefix}/complete")
endif()

foreach(language C CXX)
  set(CMAKE_${language}_FLAGS_INIT "--no-default-config --target=${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu --sysroot=/ --gcc-toolchain=/usr")
endforeach()
set(CMAKE_C_COMPILER "${clang_prefix}/bin/clang")
set(CMAKE_CXX_COMPILER "${clang_prefix}/bin/clang++")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld -L${clang_prefix}/lib -Wl,-rpath,${clang_prefix}/lib")
