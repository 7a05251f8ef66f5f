# The flags of the Arm microkernels. They hold for the targets of the folder that includes this file.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  foreach(extension dotprod i8mm)
    file(GLOB microkernels "${CMAKE_CURRENT_LIST_DIR}/../src/kernels/neon_${extension}/*.cpp")
    set_property(SOURCE ${microkernels} PROPERTY COMPILE_OPTIONS -march=armv8.2-a+${extension})
  endforeach()
endif()
