file(GLOB sources CONFIGURE_DEPENDS quantize_model/*.cpp)
add_executable(quantize-model ${sources})
target_compile_definitions(quantize-model PRIVATE CLI11_COMPILE)
target_link_libraries(quantize-model PRIVATE qfuse_front_end CLI11::CLI11 fmt::fmt indicators::indicators
                                             nlohmann_json::nlohmann_json)
qfuse_unity(quantize-model)
qfuse_optimize(-Og quantize-model)
