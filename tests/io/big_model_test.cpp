#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "core/memory.h"
#include "io/onnx_file.h"
#include "runtime/fold_constants.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/scratch_folder.h"

namespace qfuse::io {

using namespace testing;

namespace {

ir::Model product() {
  return parse_graph("g (float[1,512] x, float[512,512] w) => (float[1,512] y) { y = MatMul(x, w) }", {"w"});
}

#ifdef __linux__
/// The kilobytes of a mapped file that are in this process's memory, or -1 if it is not mapped.
long resident_kilobytes(const std::string& file_name) {
  std::ifstream regions("/proc/self/smaps");
  bool found = false;
  for (std::string line; std::getline(regions, line);) {
    found = found || line.ends_with(file_name);
    if (found && line.starts_with("Rss:")) return std::stol(line.substr(4));
  }
  return -1;
}

/// Linux shows a file that never had a name as # and its inode.
bool maps_unnamed_file() {
  std::ifstream regions("/proc/self/maps");
  for (std::string line; std::getline(regions, line);) {
    if (line.ends_with("(deleted)") && line.find("/#") != std::string::npos) return true;
  }
  return false;
}

bool has_unnamed_files() {
  const int descriptor = open(std::filesystem::temp_directory_path().c_str(), O_TMPFILE | O_RDWR, 0600);
  return descriptor >= 0 && close(descriptor) == 0;
}
#endif

}  // namespace

#ifdef __linux__
TEST_CASE("external weights take memory only between their use and their release") {
  const ScratchFolder folder;
  save_model(product(), folder / "mapped.onnx", /*external_data=*/true);
  {
    ir::Model model = load_model(folder / "mapped.onnx");
    runtime::tidy(model);
    CHECK(resident_kilobytes("mapped.onnx.data") == 0);
    CHECK(distance(model, product()) == 0);
    const Tensor& weights = *model.find_value("w")->constant();
    CHECK(weights.clone().size() == weights.size());
    CHECK(resident_kilobytes("mapped.onnx.data") == 1024);
    release_pages(weights);
    CHECK(resident_kilobytes("mapped.onnx.data") == 0);
    save_model(model, folder / "copy.onnx");
    CHECK(resident_kilobytes("mapped.onnx.data") == 0);
    CHECK(distance(load_model(folder / "copy.onnx"), product()) == 0);
  }
  CHECK(resident_kilobytes("mapped.onnx.data") == -1);
}

TEST_CASE("what tidying computes from a big model's weights is mapped too") {
  const ScratchFolder folder;
  if (std::filesystem::space(std::filesystem::temp_directory_path()).available >> 30 < 9) SKIP("the disk is too full");
  const ir::Model original = parse_graph(
      "g (float[1,512] x, float[1024,512] w) => (float[1,1024] y) { t = Transpose(w)  y = MatMul(x, t) }", {"w"});
  save_model(original, folder / "m.onnx", /*external_data=*/true);
  const bool big = GENERATE(false, true);
  if (big) resize_file(folder / "m.onnx.data", 1 << 30);
  ir::Model model = load_model(folder / "m.onnx");
  runtime::tidy(model);
  CHECK(ops_of(model) == "MatMul");
  CHECK(resident_kilobytes("(deleted)") == (big ? 0 : -1));
  CHECK(maps_unnamed_file() == (big && has_unnamed_files()));
  CHECK(distance(model, original) == 0);
}
#endif

TEST_CASE("releasing pages changes no tensor, and a mapped one outlives its file") {
  const ScratchFolder folder;
  const ir::Model owned = product();
  save_model(owned, folder / "m.onnx", /*external_data=*/true);
  const ir::Model mapped = load_model(folder / "m.onnx");
  std::filesystem::remove(folder / "m.onnx.data");
  for (const ir::Model* model : {&owned, &mapped}) {
    release_pages(*model->find_value("w")->constant());
    CHECK(distance(*model, product()) == 0);
  }
}

}  // namespace qfuse::io
