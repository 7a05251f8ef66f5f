#include "io/onnx_file.h"

#include "core/convert.h"
#include "io/files.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/scratch_folder.h"

namespace qfuse::io {

using namespace testing;

TEST_CASE("unknown ops, their attributes, subgraphs and symbolic dimensions survive a round trip") {
  const ScratchFolder folder;
  save_model(parse_graph(R"(
    g (float[batch,3] x) => (float[batch,wide] y) <string[1] words = {"kept"}> {
      [first] a, , b = custom.Mystery <i = 3, f = 0.5, s = "text", is = [1, 2], fs = [0.25], ss = ["a", "b"],
                                       t = float[2] {1, 2}, st = string[1] {"z"}> (x, , words)
      y = custom.Wrapper <body = inner (float[N] p) => (float[N] q) { q = Add(p, a) }> (b)
    })"),
             folder / "model.onnx");
  const ir::Model model = load_model(folder / "model.onnx");

  CHECK(ops_of(model) == "Mystery Wrapper Add");
  const ir::Node& node = first_node(model, "Mystery");
  CHECK((node.name() == "first" && node.domain() == "custom" && model.opsets.at("custom") == 1));
  CHECK((node.input(1) == nullptr && node.input(2)->name() == "words" && node.output(1) == nullptr));
  CHECK((node.integer("i", 0) == 3 && node.attribute("f", 0.0F) == 0.5F &&
         node.attribute<std::string>("s", "") == "text"));
  CHECK((node.attribute("is", Shape{}) == Shape{1, 2} &&
         node.attribute("fs", std::vector<float>{}) == std::vector{0.25F}));
  CHECK(node.attribute("ss", std::vector<std::string>{}) == std::vector<std::string>{"a", "b"});
  CHECK(to_vector<float>(node.attribute("t", Tensor{})) == std::vector<float>{1, 2});
  CHECK(node.attribute("st", ir::Opaque{}).bytes.find('z') != std::string::npos);
  CHECK(model.graph().outputs()[0]->type.shape.value_or(std::vector<ir::Dim>{}).at(1).symbol == "wide");

  save_model(model, folder / "again.onnx");
  CHECK(InputFile(folder / "again.onnx").read_all() == InputFile(folder / "model.onnx").read_all());
}

TEST_CASE("an initializer that is listed as an input is a constant") {
  const ir::Model model = parse_graph("g (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }");
  CHECK(model.graph().inputs().size() == 1);
  CHECK(model.find_value("w")->constant());
}

TEST_CASE("an old opset is raised without changing what Softmax means") {
  const ir::Model old = parse_graph("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax <axis = 1> (x) }", {}, 9);
  const ir::Model modern = parse_graph(R"(
    g (float[2,3,4] x) => (float[2,3,4] y) <int64[3] s = {2, 3, 4}> { f = Flatten(x)  p = Softmax(f)  y = Reshape(p, s) })");
  const Sample sample = random_sample(modern);
  CHECK(old.opset() == 13);
  CHECK(distance(run_executor(old, sample), run_executor(modern, sample)) == 0);
}

TEST_CASE("local functions are inlined") {
  const ir::Model model = parse_graph(R"(
    g (float[2] x) => (float[2] y) { a = custom.Block(x)  y = custom.Block(a) }
    <domain: "custom", opset_import: ["" : 18]> Block (p) => (q) { r = Relu(p)  q = Neg(r) })");
  CHECK(ops_of(model) == "Relu Neg Relu Neg");
}

TEST_CASE("a malformed graph is refused with its place") {
  CHECK_FAILS(parse_graph("g (float[2] x) => (float[2] y) { y = Add(x, z) }"), InputError,
              "Add \"y\": the value \"z\" is used");
  CHECK_FAILS(parse_graph("g (float[2] x) => (float[2] y) { y = Neg(x)  y = Abs(x) }"), InputError,
              "\"y\" is defined twice");
  CHECK_FAILS(parse_graph("g (float[2] x) => (float[2] y) { y = Relu <slope = 1> (x) }"), InputError, "slope");
  CHECK_FAILS(parse_graph("g (float[2] x) => (float[2] y) <float[3] w = {1}> { y = Add(x, w) }"), InputError,
              "needs 12 bytes, found 4");
}

TEST_CASE("nodes out of order are sorted, and a cycle is refused") {
  CHECK(ops_of(parse_graph("g (float[2] x) => (float[2] y) { y = Add(a, b)  a = Neg(x)  b = Abs(a) }")) ==
        "Neg Abs Add");
  CHECK_FAILS(parse_graph("g (float[2] x) => (float[2] y) { y = Add(x, a)  a = Neg(y) }"), InputError,
              "Add \"y\": it depends on a cycle");
}

TEST_CASE("external data goes beside the model, and replaces the earlier model's") {
  const ScratchFolder folder;
  const ir::Model model = parse_graph(
      "g (float[1,40] x, float[40,40] v, float[40,9] w) => (float[1,9] y) { a = MatMul(x, v)  y = MatMul(a, w) }",
      {"v", "w"});
  for (int turn = 0; turn < 2; ++turn) {
    save_model(model, folder / "m.onnx", /*external_data=*/true);
    CHECK(file_size(folder / "m.onnx") < 1000);
    CHECK_FALSE(exists(folder / "m.onnx.1.data"));
    CHECK(file_size(folder / "m.onnx.data") == 6400 + 40 * 9 * 4);
    CHECK(distance(model, load_model(folder / "m.onnx")) == 0);
  }
  resize_file(folder / "m.onnx.data", 7000);
  CHECK_FAILS(load_model(folder / "m.onnx"), InputError, "expected 1440 bytes at offset 6400, but the file has 7000");
}

TEST_CASE("an output that is not committed leaves the old file, and nothing else") {
  const ScratchFolder folder;
  for (const bool commit : {true, false}) {
    OutputFile file(folder / "out");
    file.write(commit ? "old" : "new");
    if (commit) file.commit();
  }
  CHECK(InputFile(folder / "out").read_all() == "old");
  CHECK(folder.entries() == 1);
}

}  // namespace qfuse::io
