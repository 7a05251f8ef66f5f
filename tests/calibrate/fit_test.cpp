#include "calibrate/fit/fit.h"

#include "support/catch.h"
#include "support/graphs.h"

namespace qfuse::calibrate {

using namespace testing;

TEST_CASE("a fit is made again wherever a change reaches, and only there") {
  const ir::Model model = parse_graph(R"(
    g (float[32,16] x, float[16,16] u, float[16,16] v, float[16,16] w, float[16,16] t) => (float[] y, float[] aside)
      { a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w)  aside = MatMul(a, t) })",
                                      {"u", "v", "w", "t"});
  Spool spool(1 << 20);
  std::vector<Spooled> samples(8);
  for (std::uint64_t seed = 0; seed < samples.size(); ++seed)
    samples[seed] = put_all(spool, {random_sample(model, seed).at("x")});
  const auto recorded = [&] {
    auto fit = std::make_unique<Fit>(spool, samples, samples.size(), Engine{}, Care::quick);
    Watcher watcher(model, fit->record(qdq::find_layers(model.graph())), {});
    for (const Spooled& sample : samples) watcher.run(get_all(sample));
    return fit;
  };
  const auto noise_of = [&](Fit& fit, bool coarse_b, const Deadline& deadline) {
    std::map<std::string, Fit::Request> requests;
    for (const char* name : {"a", "b", "y", "aside"}) requests[name] = {{}, Treatment::relaxed};
    requests["b"].format.seven_bits = coarse_b;
    ir::Model spent = model.clone();
    std::map<std::string, std::vector<double>> noise;
    for (const auto& [name, layer] : fit.run(spent, requests, deadline, [](std::size_t) {})) noise[name] = layer.noise;
    return noise;
  };

  const auto fit = recorded();
  const auto first = noise_of(*fit, false, Deadline());
  REQUIRE(first.size() == 4);
  // Without time, only what is kept remains.
  CHECK(noise_of(*fit, true, Deadline(0.0)) == decltype(first){{"a", first.at("a")}, {"aside", first.at("aside")}});
  const auto second = noise_of(*fit, true, Deadline());
  CHECK(second == noise_of(*recorded(), true, Deadline()));
  CHECK(second.at("y") != first.at("y"));
}

}  // namespace qfuse::calibrate
