#include "qfuse/quantize.h"

#include "io/model_access.h"
#include "kernels/isa.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/random.h"

namespace qfuse {

using namespace testing;

namespace {

/// Images of a new size each time, from a source that does not know its length.
class Images : public DataSource {
 public:
  explicit Images(int count) : left_(count) {}

  std::optional<Sample> next() override {
    if (left_-- == 0) return std::nullopt;
    return Sample{{"x", random_.tensor({3, random_.integer(20, 40), random_.integer(20, 40)})}};
  }

 private:
  int left_;
  Random random_{1};
};

Model small_cnn() {
  return ModelAccess::wrap(parse_graph(R"(
    g (float[N,3,H,W] x, float[24,3,3,3] stem, float[24] bias, float[24,1,3,3] depthwise, float[24,5] head) => (float[N,5] y) {
      c = Conv(x, stem, bias)
      r = Relu(c)
      d = Conv <group = 24, pads = [1,1,1,1]> (r, depthwise)
      s = Sigmoid(d)
      m = Mul(d, s)
      a = Add(m, r)
      p = GlobalAveragePool(a)
      f = Flatten(p)
      y = MatMul(f, head)
    })",
                                       {"stem", "bias", "depthwise", "head"}),
                           "cnn");
}

QuantizeResult quantize_cnn(const QuantizeOptions& options = {}) {
  Images data(20);
  return quantize(small_cnn(), data, options);
}

}  // namespace

TEST_CASE("the library quantizes from samples of differing shapes, and reports what it measured") {
  std::size_t calibrated = 0;
  const auto [model, report, plan] = quantize_cnn(
      {.min_integer = 1, .progress = [&](std::string_view stage, std::size_t done, std::optional<std::size_t>) {
         if (stage == "Calibrating") calibrated = done;
       }});
  CHECK((calibrated == 20 && report.samples == 20 && report.measured_samples == 20 && report.held_out_samples == 5));
  CHECK((report.quantized_products == 3 && report.integer_share == 1));
  CHECK(report.float_nodes.empty());
  CHECK(report.warnings == std::vector<std::string>{});
  Images same_samples(20);
  const double pooled = compare(small_cnn(), model, same_samples).outputs.at(0).sqnr_db;
  CHECK((report.outputs.at(0).sqnr_db <= pooled && report.outputs.at(0).sqnr_db > pooled - 3));
  CHECK(report.outputs.at(0).sqnr_db > 35);
}

TEST_CASE("the share of the whole job rises through every stage, and stays within one") {
  std::vector<double> shares;
  std::map<std::string, double> reached;
  std::string stage;
  quantize_cnn({.min_sqnr = 50,
                .progress = [&](std::string_view name, std::size_t, std::optional<std::size_t>) { stage = name; },
                .share_done = [&](double share) { shares.push_back(reached[stage] = share); }});
  REQUIRE(std::ranges::is_sorted(shares));
  CHECK((shares.front() < 0.05 && shares.back() > 0.7 && shares.back() <= 1));
  CHECK((reached.at("Calibrating") < 0.4 && reached.at("Fitting weights") > reached.at("Calibrating") + 0.2));
}

TEST_CASE("all formats give the same bits, on every instruction set and thread count") {
  const Sample sample{{"x", Random(9).tensor({2, 3, 61, 64})}};
  const Sample expected = Session(quantize_cnn({.min_integer = 1}).model, {.threads = 1, .isa = "scalar"}).run(sample);
  for (const Format format : {Format::qdq, Format::qoperator, Format::fake_quant}) {
    const Model model = quantize_cnn({.format = format, .min_integer = 1}).model;
    for (const kernels::Isa& isa : kernels::supported_isas()) {
      for (const int threads : {1, 3})
        CHECK(distance(Session(model, {threads, std::string(isa.name)}).run(sample), expected) == 0);
    }
  }
}

TEST_CASE("a model that is quantized already is left as it is") {
  const Model once = quantize_cnn({.min_integer = 1}).model;
  Images data(3);
  const auto [twice, report, plan] = quantize(once, data);
  CHECK(ops_of(ModelAccess::ir(twice)) == ops_of(ModelAccess::ir(once)));
  CHECK((report.outputs.at(0).sqnr_db == INFINITY && report.float_nodes.empty()));
}

TEST_CASE("the guard relaxes until the caller's own metric holds") {
  const Sample sample{{"x", Random(9).tensor({4, 3, 30, 30})}};
  const Sample expected = Session(small_cnn()).run(sample);
  const auto metric = [&](const Model& model) { return -distance(Session(model).run(sample), expected); };
  const double unguarded = -metric(quantize_cnn().model);
  const auto [model, report, plan] = quantize_cnn({.max_drop = 0.7 * unguarded, .metric = metric});
  CHECK((report.acceptable && !report.relaxed_nodes.empty()));
  CHECK((report.drop == -metric(model) && report.drop <= 0.7 * unguarded));
  CHECK_FALSE(quantize_cnn({.min_integer = 0.5, .max_drop = 0, .metric = metric}).report.acceptable);
}

TEST_CASE("the caller's metric gets a model that can be saved") {
  const auto metric = [](const Model& model) {
    return static_cast<double>(Model::from_bytes(model.to_bytes()).input_names().size());
  };
  const NodeRule relax{{NodeSelector::By::op, "Conv"}, Treatment::relaxed};
  CHECK(quantize_cnn({.nodes = {relax}, .max_drop = 0, .metric = metric}).report.drop == 0);
}

TEST_CASE("wrong options and empty data are refused") {
  CHECK_FAILS(quantize_cnn({.activations = ElementType::int32}), UnsupportedError, "activations");
  CHECK_FAILS(quantize_cnn({.percentile = 101}), InputError, "percentile");
  CHECK_FAILS(quantize_cnn({.max_opset = 9}), InputError, "opset");
  Images none(0);
  CHECK_FAILS(quantize(small_cnn(), none), InputError, "at least one sample");
}

}  // namespace qfuse
