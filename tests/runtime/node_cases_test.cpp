// ONNX's own node tests. QFUSE_NODE_CASES names their folder, and QFUSE_NODE_FILTER may select some by a regex.
#include <cmath>
#include <cstring>
#include <fstream>
#include <regex>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/sequence.h"
#include "core/shape.h"
#include "io/onnx_file.h"
#include "io/test_data.h"
#include "prepare/copies.h"
#include "runtime/executor.h"
#include "support/catch.h"

namespace qfuse::runtime {
namespace {

namespace fs = std::filesystem;

/// Empty if they agree, within the tolerance of ONNX's own runner.
std::string mismatch(const Tensor& expected, const Tensor& actual) {
  if (expected.type() != actual.type() || expected.shape() != actual.shape()) {
    return text("expected {} {}, found {} {}", expected.type(), shape_text(expected.shape()), actual.type(),
                shape_text(actual.shape()));
  }
  if (is_sequence(expected)) {
    const auto agree = [](const Tensor& a, const Tensor& b) { return mismatch(a, b).empty(); };
    return std::ranges::equal(items_of(expected), items_of(actual), agree) ? "" : "the sequences differ";
  }
  if (is_nothing(expected) || std::memcmp(expected.bytes(), actual.bytes(), expected.byte_size()) == 0) return "";
  const std::vector<double> wanted = to_vector<double>(expected), found = to_vector<double>(actual);
  const double relative = expected.type() == ElementType::bfloat16 ? 1.0 / 64 : 1e-3;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const bool close = is_floating(expected.type()) && std::isfinite(wanted[i]) &&
                       std::abs(wanted[i] - found[i]) <= 1e-7 + relative * std::abs(wanted[i]);
    if (!close && wanted[i] != found[i] && !(std::isnan(wanted[i]) && std::isnan(found[i]))) {
      return text("element {}: expected {}, found {}", i, wanted[i], found[i]);
    }
  }
  return "";
}

/// Empty for a pass.
std::string failure_of(const fs::path& folder) {
  try {
    const ir::Model model = io::load_model(folder / "model.onnx");
    Executor executor(prepare::executable(model), {});
    std::vector<Tensor> inputs(model.graph().inputs().size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = io::load_test_value(folder / text("test_data_set_0/input_{}.pb", i), *model.graph().inputs()[i]);
    const std::vector<Tensor> outputs = executor.run(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::string wrong =
          mismatch(io::load_test_value(folder / text("test_data_set_0/output_{}.pb", i), *model.graph().outputs()[i]),
                   outputs[i]);
      if (!wrong.empty()) return text("wrong: output {}: {}", i, wrong);
    }
    return "";
  } catch (const UnsupportedError& error) {
    return text("unsupported: {}", error.what());
  } catch (const std::exception& error) {
    return text("error: {}", error.what());
  }
}

/// Each line is a regex for the names of cases, then a reason.
std::vector<std::regex> known_failures() {
  std::ifstream file(QFUSE_TESTS_FOLDER "/runtime/known_node_failures.txt");
  std::vector<std::regex> patterns;
  for (std::string line; std::getline(file, line);) {
    if (!line.empty() && line[0] != '#') patterns.emplace_back(line.substr(0, line.find(' ')));
  }
  return patterns;
}

}  // namespace

TEST_CASE("ONNX's node tests pass, except those that are known to fail") {
  const char *root = std::getenv("QFUSE_NODE_CASES"), *filter = std::getenv("QFUSE_NODE_FILTER");
  if (!root) SKIP("QFUSE_NODE_CASES is not set; ./dev test fetches the cases and sets it");
  const std::vector<std::regex> known = filter ? std::vector<std::regex>{} : known_failures();
  const std::regex selected(filter ? filter : "");
  std::size_t total = 0, passed = 0;
  std::string surprises;
  for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(root), {})) {
    const std::string name = folder.filename().string();
    if (!std::regex_search(name, selected)) continue;
    const std::string failure = failure_of(folder);
    const bool listed =
        std::ranges::any_of(known, [&](const std::regex& pattern) { return std::regex_match(name, pattern); });
    ++total;
    passed += failure.empty() ? 1 : 0;
    if (failure.empty() == listed)
      surprises += text("{}: {}\n", name, listed ? "passes, but is listed as failing" : failure);
  }
  fmt::print("{}{} of {} node tests pass\n", surprises, passed, total);
  CHECK(passed > 0);
  CHECK(surprises.empty());
}

}  // namespace qfuse::runtime
