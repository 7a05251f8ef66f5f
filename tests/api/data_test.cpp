#include "core/suggest.h"
#include "data/audit.h"
#include "data/samples.h"
#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse {

using namespace testing;
using Catch::Matchers::ContainsSubstring;

namespace {

/// Each list is a batch of rows of one value.
std::string audit_of(const std::vector<std::vector<float>>& samples) {
  data::DataAudit audit(parse_graph("g (float[N,1] x) => (float[N,1] y) { y = Relu(x) }").graph());
  for (std::size_t i = 0; i < samples.size(); ++i)
    audit.add({Tensor::of<float>({std::ssize(samples[i]), 1}, samples[i])}, text("file {}", i));
  return listed(audit.warnings());
}

}  // namespace

TEST_CASE("the audit warns of few, identical and non-finite samples") {
  const std::vector<float> varied = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  CHECK(audit_of({varied}).empty());
  CHECK_THAT(audit_of({{1}, {2, 3}}), ContainsSubstring("only 3 samples"));
  CHECK_THAT(audit_of(std::vector(20, std::vector{1.0f})),
             ContainsSubstring("All 20 calibration samples are identical"));
  CHECK_THAT(audit_of(std::vector(20, std::vector{1.0f, 2.0f})), ContainsSubstring("Only 2 of the 40"));
  CHECK_THAT(audit_of({varied, {std::numeric_limits<float>::infinity()}}),
             ContainsSubstring("\"x\" held NaN or infinity in file 1"));
}

TEST_CASE("a caller's own sample is converted, and gets an empty past") {
  const ir::Model model = parse_graph(R"(
    g (float[B,2,P,4] past, float[B,2,T,4] x) => (float[B,2,Q,4] present) {
      r = Relu(x)
      present = Concat <axis = 2> (past, r)
    })");
  const std::vector<Tensor> inputs =
      data::fit_sample(model.graph(), {{"", Tensor(ElementType::float64, {3, 2, 5, 4})}});
  CHECK(inputs[0].shape() == Shape{3, 2, 0, 4});
  CHECK(inputs[1].type() == ElementType::float32);
  CHECK_FAILS(data::fit_sample(model.graph(), {{"past", inputs[0]}}), InputError, "each model input (\"x\")");
}

TEST_CASE("a suggestion is the closest name, if one is close") {
  const std::vector<std::string> known = {"/layer1/conv1/Conv", "/layer1/conv2/Conv", "/fc/Gemm", "--output"};
  CHECK(suggestion("/layer1/cnov2/Conv", known) == "; did you mean \"/layer1/conv2/Conv\"?");
  CHECK(suggestion("gemm", known) == "; did you mean \"/fc/Gemm\"?");
  CHECK(suggestion("--out", known) == "; did you mean \"--output\"?");
  CHECK(suggestion("--quiet", known).empty());
  CHECK(suggestion("", known).empty());
  CHECK(suggestion("x", {}).empty());
}

}  // namespace qfuse
