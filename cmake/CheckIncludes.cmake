# cmake -DROOT=src -DMODULE=qdq -DALLOWED=qdq,graph,core -P CheckIncludes.cmake
# Fails if a file of ROOT/MODULE includes a header from a folder of ROOT that is not ALLOWED.
cmake_minimum_required(VERSION 3.20)

get_filename_component(ROOT "${ROOT}" ABSOLUTE)
string(REPLACE "," ";" allowed "${ALLOWED}")
set(directive "^[ \t]*#[ \t]*include[ \t]*[\"<]([^\">]+)[\">]")
file(GLOB_RECURSE files "${ROOT}/${MODULE}/*.cpp" "${ROOT}/${MODULE}/*.h")
foreach(file IN LISTS files)
  get_filename_component(folder "${file}" DIRECTORY)
  file(STRINGS "${file}" lines REGEX "${directive}")
  foreach(line IN LISTS lines)
    if(NOT line MATCHES "${directive}")
      continue() # the rest of a line after a semicolon
    endif()
    set(header "${CMAKE_MATCH_1}")
    # Like the compiler, look beside the file first.
    get_filename_component(path "${header}" ABSOLUTE BASE_DIR "${folder}")
    if(NOT EXISTS "${path}")
      get_filename_component(path "${header}" ABSOLUTE BASE_DIR "${ROOT}")
    endif()
    file(RELATIVE_PATH within "${ROOT}" "${path}")
    string(REGEX REPLACE "/.*" "" owner "${within}")
    if(EXISTS "${path}" AND NOT owner STREQUAL ".." AND NOT owner IN_LIST allowed)
      message(SEND_ERROR "${file} includes ${header}, but the module ${MODULE} does not link ${owner}")
    endif()
  endforeach()
endforeach()
