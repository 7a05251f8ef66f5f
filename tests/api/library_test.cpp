// What a host program relies on: bytes, observers, callbacks, threads, and the C functions.
#include <thread>

#include "io/model_access.h"
#include "qfuse/c_api.h"
#include "qfuse/qfuse.h"
#include "support/catch.h"
#include "support/graphs.h"
#include "support/random.h"
#include "support/scratch_folder.h"

namespace qfuse {

using namespace testing;

namespace {

Model two_layers() {
  return ModelAccess::wrap(parse_graph(R"(
    g (float[N,32] x, float[32,32] first, float[32,6] second) => (float[N,6] y) {
      h = MatMul(x, first)
      r = Relu(h)
      y = MatMul(r, second)
    })",
                                       {"first", "second"}),
                           "layers");
}

class Rows : public DataSource {
 public:
  std::optional<Sample> next() override {
    if (left_-- == 0) return std::nullopt;
    return Sample{{"x", random_.tensor({4, 32})}};
  }

 private:
  int left_ = 12;
  Random random_{1};
};

template <class Base>
struct Own : Base {
  Own() : Base("the user's own") {}
};

/// Throws at each call of the callback in turn, and so in every stage.
template <class Exception>
void check_every_step(const std::function<void(DataSource&, const Progress&)>& job) {
  int steps = 0;
  Rows all;
  job(all, [&](auto...) { ++steps; });
  REQUIRE(steps > 0);
  for (int stop = 0; stop < steps; ++stop) {
    Rows rows;
    int calls = 0;
    const Progress progress = [&](auto...) {
      if (calls++ == stop) throw Exception();
    };
    CHECK_THROWS_AS(job(rows, progress), Exception);
  }
}

}  // namespace

TEST_CASE("a model goes to bytes and back") {
  const std::vector<std::byte> bytes = two_layers().to_bytes();
  const Model model = Model::from_bytes(bytes);
  CHECK(model.to_bytes() == bytes);
  CHECK(model.input_names() == std::vector<std::string>{"x"});
  CHECK(model.output_names() == std::vector<std::string>{"y"});
  CHECK_THROWS_AS(Model::from_bytes(std::span(bytes).first(100)), InputError);
  CHECK_THROWS_AS(Model::from_bytes({}), InputError);
}

TEST_CASE("what a callback throws reaches the caller") {
  const Model model = two_layers(), quantized = quantize(model).model;
  const std::function<void(DataSource&, const Progress&)> jobs[] = {
      [&](DataSource& data, const Progress& progress) { quantize(model, data, {.progress = progress}); },
      [&](DataSource&, const Progress& progress) { quantize(model, {.progress = progress}); },
      [&](DataSource& data, const Progress& progress) { collect_statistics(model, data, {.progress = progress}); },
      [&](DataSource& data, const Progress& progress) { compare(model, quantized, data, {.progress = progress}); }};
  for (const auto& job : jobs) {
    check_every_step<Cancelled>(job);
    check_every_step<Own<InputError>>(job);
  }
  Rows rows;
  const auto metric = [](const Model&) -> double { throw std::out_of_range("the user's own"); };
  CHECK_THROWS_AS(quantize(model, rows, {.max_drop = 1, .metric = metric}), std::out_of_range);
}

TEST_CASE("an observer gives the statistics of our own executor") {
  const Model model = two_layers();
  Observer observer(model);
  CHECK_THROWS_AS(observer.statistics(), InputError);
  Session engine(Model::from_bytes(observer.model().to_bytes()));
  Rows rows, again;
  while (const auto sample = rows.next()) {
    const Sample outputs = engine.run(*sample);
    for (const std::string& name : observer.tensors()) observer.observe(name, outputs.at(name).values<float>());
  }
  CHECK(observer.statistics().samples() == 12);
  CHECK(observer.statistics().to_bytes() == collect_statistics(model, again).to_bytes());
  CHECK_THROWS_AS(observer.observe("nothing", {}), InputError);
  observer.observe(observer.tensors()[0], {});
  CHECK_THROWS_AS(observer.statistics(), InputError);
}

TEST_CASE("statistics merge to the same bytes in any order") {
  const Model model = two_layers();
  std::vector<Statistics> parts;
  for (std::size_t index = 0; index < 3; ++index) {
    Rows rows;
    parts.push_back(collect_statistics(model, rows, {.shard = {index, 3}}));
  }
  const std::vector<std::byte> bytes = Statistics::merge(parts).to_bytes();
  const Statistics pair = Statistics::from_bytes(Statistics::merge(std::array{parts[2], parts[0]}).to_bytes());
  CHECK(Statistics::merge(std::array{parts[1], pair}).to_bytes() == bytes);
  CHECK(quantize(Model::from_bytes(model.to_bytes()), Statistics::from_bytes(bytes)).report.samples == 12);
}

TEST_CASE("threads share a session") {
  Rows rows;
  Session session(quantize(two_layers(), rows).model, {.threads = 1});
  std::array<int, 4> wrong{};
  std::vector<std::jthread> threads;
  Random random(2);
  for (int& count : wrong) {
    const Sample input{{"x", random.tensor({random.integer(200, 400), 32})}};
    threads.emplace_back([&session, &count, input, expected = session.run(input).at("y")] {
      for (int run = 0; run < 300; ++run) {
        const Tensor found = session.run(input).at("y");
        count += std::ranges::equal(found.values<float>(), expected.values<float>()) ? 0 : 1;
        count += session.node_times().empty() ? 1 : 0;
      }
    });
  }
  threads.clear();
  CHECK(wrong == std::array<int, 4>{});
}

TEST_CASE("the C functions do what the C++ ones do") {
  const std::vector<std::byte> bytes = two_layers().to_bytes();
  qfuse_model *model = nullptr, *quantized = nullptr;
  qfuse_options* options = nullptr;
  REQUIRE(qfuse_model_from_bytes(bytes.data(), bytes.size(), &model) == QFUSE_OK);
  REQUIRE(qfuse_options_create(&options) == QFUSE_OK);
  CHECK(qfuse_model_input(model, 0) == std::string("x"));
  CHECK(qfuse_model_output(model, 1) == nullptr);

  struct Feed {
    Rows rows;
    Tensor held;
    qfuse_tensor view{};
  } feed;
  const auto next = [](void* user, const qfuse_tensor** tensors, std::size_t* count) {
    Feed& own = *static_cast<Feed*>(user);
    const auto sample = own.rows.next();
    if (sample) own.held = sample->at("x");
    own.view = {"x", QFUSE_FLOAT32, 2, own.held.shape().data(), own.held.bytes()};
    *tensors = &own.view;
    *count = sample ? 1 : 0;
    return QFUSE_OK;
  };
  qfuse_data* data = nullptr;
  REQUIRE(qfuse_data_from_callback(next, &feed, &data) == QFUSE_OK);

  SECTION("through statistics in a file") {
    const ScratchFolder folder;
    qfuse_statistics *collected = nullptr, *loaded = nullptr;
    qfuse_report* report = nullptr;
    REQUIRE(qfuse_options_set(options, "format", "qoperator") == QFUSE_OK);
    REQUIRE(qfuse_statistics_collect(model, data, options, 0, 1, &collected) == QFUSE_OK);
    REQUIRE(qfuse_statistics_save(collected, (folder / "s").c_str()) == QFUSE_OK);
    REQUIRE(qfuse_statistics_load((folder / "s").c_str(), &loaded) == QFUSE_OK);
    REQUIRE(qfuse_quantize_with_statistics(model, loaded, options, &quantized, &report) == QFUSE_OK);
    CHECK(qfuse_report_output(report, 0) == nullptr);
    CHECK(qfuse_report_warning(report, 0) != nullptr);
    void* found = nullptr;
    std::size_t size = 0;
    REQUIRE(qfuse_model_to_bytes(quantized, &found, &size) == QFUSE_OK);
    Rows rows;
    const Model expected =
        quantize(two_layers(), collect_statistics(two_layers(), rows), {.format = Format::qoperator}).model;
    CHECK(std::ranges::equal(std::span(static_cast<std::byte*>(found), size), expected.to_bytes()));
    std::free(found);
    qfuse_report_free(report);
    qfuse_statistics_free(collected);
    qfuse_statistics_free(loaded);
  }
  SECTION("through an observer") {
    qfuse_observer* observer = nullptr;
    qfuse_statistics* statistics = nullptr;
    REQUIRE(qfuse_observer_create(model, nullptr, &observer) == QFUSE_OK);
    const float values[] = {-1, 2};
    for (std::size_t i = 0; const char* name = qfuse_observer_tensor(observer, i); ++i)
      CHECK(qfuse_observer_observe(observer, name, values, 2) == QFUSE_OK);
    REQUIRE(qfuse_observer_statistics(observer, &statistics) == QFUSE_OK);
    CHECK(qfuse_quantize_with_statistics(model, statistics, nullptr, &quantized, nullptr) == QFUSE_OK);
    qfuse_statistics_free(statistics);
    qfuse_observer_free(observer);
  }
  SECTION("a callback's status ends the job") {
    qfuse_options_set_progress(
        options, [](void*, const char*, std::size_t, std::size_t) { return QFUSE_CANCELLED; }, nullptr);
    CHECK(qfuse_quantize(model, data, options, &quantized, nullptr) == QFUSE_CANCELLED);
    CHECK(quantized == nullptr);
  }
  SECTION("each thread has its own message") {
    CHECK(qfuse_model_save(nullptr, "") == QFUSE_BAD_INPUT);
    CHECK(qfuse_options_set(options, "threads", "many") == QFUSE_BAD_INPUT);
    CHECK(qfuse_options_set(options, "fromat", "qdq") == QFUSE_BAD_INPUT);
    std::jthread([&] { qfuse_model_load(nullptr, &quantized); }).join();
    CHECK(qfuse_last_error() == std::string("unknown option \"fromat\"; did you mean \"format\"?"));
  }
  qfuse_data_free(data);
  qfuse_options_free(options);
  qfuse_model_free(quantized);
  qfuse_model_free(model);
}

TEST_CASE("the C functions quantize, save and compare a folder") {
  const ScratchFolder scratch;
  const std::string source = scratch / "source", result = scratch / "result", samples = scratch / "data.npz";
  std::filesystem::create_directory(source);
  ModelAccess::wrap(
      parse_graph(
          "g (float[N,32] x, float[32,64] w) => (float[N,64] sentence_embedding) { sentence_embedding = MatMul(x, w) }",
          {"w"}),
      "embedder")
      .save(source + "/model.onnx");
  const auto sink = create_data(samples);
  for (Rows rows; const std::optional<Sample> sample = rows.next();) sink->append(*sample);
  sink->commit();

  qfuse_folder *folder = nullptr, *quantized = nullptr;
  qfuse_data *first = nullptr, *second = nullptr;
  qfuse_report *job = nullptr, *comparison = nullptr;
  CHECK(qfuse_folder_open(result.c_str(), &folder) == QFUSE_BAD_INPUT);
  REQUIRE(qfuse_folder_open(source.c_str(), &folder) == QFUSE_OK);
  for (qfuse_data** data : {&first, &second})
    REQUIRE(qfuse_data_open_for_folder(samples.c_str(), folder, data) == QFUSE_OK);
  REQUIRE(qfuse_quantize_folder(folder, first, nullptr, &quantized, &job) == QFUSE_OK);
  REQUIRE(qfuse_folder_save(quantized, result.c_str(), "_int8") == QFUSE_OK);
  CHECK(Folder::open(result).graph_files() == std::vector<std::string>{"model_int8.onnx"});
  REQUIRE(qfuse_compare_folders(folder, quantized, second, nullptr, &comparison) == QFUSE_OK);
  for (const qfuse_report* report : {job, comparison}) {
    CHECK(std::string(qfuse_report_output(report, 0)->name) == "model.onnx: sentence_embedding");
    CHECK(qfuse_report_task(report)->mean_cosine > 0.999);
    CHECK(qfuse_report_task(report)->mean_cosine < 1 - 1e-6);
    CHECK(std::isnan(qfuse_report_task(report)->divergence));
  }
  for (qfuse_report* report : {job, comparison}) qfuse_report_free(report);
  for (qfuse_data* data : {first, second}) qfuse_data_free(data);
  for (qfuse_folder* each : {folder, quantized}) qfuse_folder_free(each);
}

}  // namespace qfuse
