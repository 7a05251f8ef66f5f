#include "ir/tidy.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::ir {

using namespace testing;

namespace {

constexpr char kBranches[] = R"(
  g (bool c, float[2] x) => (float[2] y) {
    a = Identity(x)
    r = Relu(a)
    y = If(c) <then_branch = t () => (float[2] out) { b = Identity(r)  out = Neg(b) },
               else_branch = e () => (float[2] out) { b = Abs(a)  out = Identity(b) }>
  })";

}  // namespace

TEST_CASE("a value knows its uses inside subgraphs") {
  const Model model = parse_graph(kBranches);
  const Value& value = *model.find_value("a");
  REQUIRE(value.uses().size() == 2);
  CHECK(value.producer()->is("Identity"));
  CHECK(&value.uses()[0].node->graph() != &value.uses()[1].node->graph());
}

TEST_CASE("rules reach into subgraphs, and what a subgraph reads stays alive") {
  const Model before = parse_graph(kBranches);
  const Model after = rewritten(before, {drop_no_op});
  CHECK(ops_of(after) == "Relu If Neg Abs");
  CHECK(after.find_value("x")->uses().size() == 2);
  CHECK(ops_of(before) == "Identity Relu If Identity Neg Abs Identity");
}

TEST_CASE("a graph output keeps its name when its producer is dropped") {
  const Model model =
      parse_graph("g (float[2] x) => (float[2] y, float[2] z) { r = Relu(x)  y = Identity(r)  z = Neg(r) }");
  const Model after = rewritten(model, {drop_no_op});
  CHECK(ops_of(after) == "Relu Neg");
  CHECK(distance(model, after) == 0);
}

TEST_CASE("an Identity stays where a graph output needs a name of its own") {
  CHECK(refusal(parse_graph("g (float[2] x) => (float[2] y) { y = Identity(x) }"), drop_no_op) ==
        "it gives a graph output its name");
  const Model twins = parse_graph("g (float[2] x) => (float[2] y, float[2] z) { y = Relu(x)  z = Dropout(y) }");
  CHECK(ops_of(rewritten(twins, {drop_no_op})) == "Relu Identity");
}

TEST_CASE("nodes that nothing needs are removed, with their subgraphs") {
  const Model model = parse_graph(R"(
    g (bool c, float[2] x) => (float[2] y) {
      r = Relu(x)
      unused = If(c) <then_branch = t () => (float[2] a) { a = Neg(r) }, else_branch = e () => (float[2] b) { b = Abs(r) }>
      y = Neg(x)
    })");
  CHECK(ops_of(rewritten(model, {})) == "Neg");
}

TEST_CASE("a new value never takes a name that is in use") {
  Model model = parse_graph("g (float[2] x) => (float[2] x_1) { x_1 = Relu(x) }");
  CHECK(model.add_value("x")->name() == "x_2");
  CHECK(model.add_value("x")->name() == "x_3");
}

TEST_CASE("a rule that never comes to an end is reported, and does not hang") {
  const Rule endless = [](const Node& node) -> Outcome { return replacement_node(node.spec()); };
  CHECK_FAILS(rewritten(parse_graph("g (float[2] x) => (float[2] y) { y = Relu(x) }"), {endless}), std::logic_error,
              "come to an end");
}

}  // namespace qfuse::ir
