#pragma once

#include <string_view>

namespace qfuse {

/// The runtime that a file is laid out for. docs/targets.md says what each one gets.
enum class Target { onnxruntime, openvino, tensorrt, qnn, qfuse, webgpu };

inline constexpr Target kTargets[] = {Target::onnxruntime, Target::openvino, Target::tensorrt,
                                      Target::qnn,         Target::qfuse,    Target::webgpu};

/// As options and files spell it.
std::string_view name_of(Target target);

}  // namespace qfuse
