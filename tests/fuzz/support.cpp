#include "fuzz/support.h"

#include <fstream>

#include "core/limits.h"
#include "qfuse/error.h"
#include "support/scratch_folder.h"

namespace qfuse::fuzzing {

void attempt(FunctionRef<void()> step) {
  try {
    step();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is the right answer to most inputs
  }
}

std::filesystem::path as_file(Bytes bytes, const std::string& name) {
  static const testing::ScratchFolder folder;
  std::filesystem::remove(folder / name);  // some file systems write a truncated file to the disk at once
  std::ofstream(folder / name, std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  return folder / name;
}

const Model& tiny_model() {
  static const Model model = []() noexcept {  // NOLINT(bugprone-exception-escape): a failure is no input's refusal
    return Model::load(QFUSE_FUZZ_FOLDER "/tiny.onnx");
  }();
  return model;
}

}  // namespace qfuse::fuzzing

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  qfuse::input_limits = {.inlined_nodes = 256,
                         .tensor_elements = 1 << 15,
                         .tensor_bytes = 16 << 20,
                         .loop_trips = 64,
                         .sequence_items = 256,
                         .archive_entries = 64,
                         .archive_bytes = 1 << 20};
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  qfuse::fuzzing::attempt([&] { qfuse::fuzzing::fuzz(std::as_bytes(std::span(data, size))); });
  return 0;
}
// NOLINTEND(readability-identifier-naming)
