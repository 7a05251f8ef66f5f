# The linker keeps one copy of a function that several objects define. If it kept one compiled with AVX-512 flags,
# the program would crash on other CPUs, and no test on this one would notice.
if(NOT OBJECTS)
  message(FATAL_ERROR "found no objects to check")
endif()
execute_process(COMMAND "${NM}" --defined-only --extern-only --demangle ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]* [TW] [^\n]*" functions "${symbols}")
if(functions)
  message(FATAL_ERROR "these functions are visible to the linker: ${functions}")
endif()
