// docs/operators.md is generated here. To rewrite it, run this test with QFUSE_WRITE_DOCS=1.
#include "io/files.h"
#include "io/functions.h"
#include "qdq/op_table.h"
#include "runtime/registry.h"
#include "support/catch.h"

namespace qfuse {
namespace {

constexpr char kIntroduction[] = R"(# Operators

This page is generated from the op table and the executor's list. Single ops have
[limits](executor.md#limits-of-single-ops).

## Quantized

A *layer* always gets 8-bit weights. *Arithmetic*, *movement* and *clamps* join in where their inputs are 8-bit and
their result flows into a layer. A *bridge* runs on integers only where it stands between two 8-bit tensors anyway.
An op without a fused form stays between DequantizeLinear and QuantizeLinear in the file; qfuse's executor runs that
group on integers, and ONNX Runtime runs it in float.

| Op | Role | Output parameters | In a `qoperator` file |
|---|---|---|---|
)";

std::string table_row(const qdq::OpSpec& row) {
  constexpr const char* kRoles[] = {"layer", "arithmetic", "movement", "bridge", "clamp"};
  std::string output = row.keeps_params() ? "its input's" : "calibrated", fused(row.fused);
  if (row.fixed_range)
    output = text("fixed, {:.3g} to {:.3g}{}", row.fixed_range->min, row.fixed_range->max,
                  row.role == qdq::Role::bridge ? ", if the values span a quarter of that" : "");
  if (!row.fused_to_float.empty() && row.fused_to_float != fused) fused += text(", {}", row.fused_to_float);
  if (row.role == qdq::Role::movement) fused = "itself, on the integers";
  if (row.role == qdq::Role::clamp) fused = "dropped where that is exact";
  const std::string_view variant = row.op != "Resize" ? "" : row.applies ? " (nearest)" : " (linear)";
  return text("| {}{} | {} | {} | {} |\n", row.op, variant, kRoles[static_cast<int>(row.role)], output, fused);
}

std::string section(std::string_view heading, const std::set<std::string>& ops) {
  std::string lines = text("\n## {}\n\n", heading), line;
  for (const std::string& op : ops) {
    if (line.size() + op.size() > 116) lines += std::exchange(line, "") + ",\n";
    line += (line.empty() ? "" : ", ") + op;
  }
  return lines + line + "\n";
}

std::string page() {
  std::string result = kIntroduction;
  for (const qdq::OpSpec& row : qdq::op_table()) result += table_row(row);
  std::map<std::string_view, std::set<std::string>> native{{"", {"Constant"}}};
  for (const runtime::OpEntry& entry : runtime::all_ops()) native[entry.domain].emplace(entry.op);
  std::set<std::string> composite, missing;
  for (const auto& [op, has_body] : io::standard_ops()) {
    if (!native[""].contains(op)) (has_body ? composite : missing).insert(op);
  }
  return result + section("Run by the executor", native[""]) +
         section("Run through their ONNX function bodies", composite) +
         section("Run from the com.microsoft domain", native[ir::kMicrosoft]) + section("Not supported", missing);
}

}  // namespace

TEST_CASE("the operators page is up to date") {
  const std::filesystem::path path = QFUSE_TESTS_FOLDER "/../docs/operators.md";
  if (std::getenv("QFUSE_WRITE_DOCS")) {
    io::OutputFile file(path);
    file.write(page());
    file.commit();
  }
  CHECK(io::InputFile(path).read_all() == page());
}

}  // namespace qfuse
