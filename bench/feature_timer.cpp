// Does one feature through the C++ or the C library, and prints the seconds that it took. interfaces.py calls it.
#include <qfuse/c_api.h>
#include <qfuse/qfuse.h>

#include <chrono>
#include <iostream>
#include <map>

namespace {

struct Job {
  std::string model, quantized, data, output, threads;
};

using Features = std::map<std::string, std::function<void()>>;

Features in_cpp(const Job& job) {
  using namespace qfuse;
  const RunOptions run{std::stoi(job.threads)};
  const auto with_data = [=](Effort effort) {
    const Model model = Model::load(job.model);
    quantize(model, *open_data(job.data, model), {.effort = effort, .run = run}).model.save(job.output);
  };
  const auto compare_on = [=](std::size_t layer_samples) {
    const Model model = Model::load(job.model);
    compare(model, Model::load(job.quantized), *open_data(job.data, model),
            {.run = run, .layer_samples = layer_samples});
  };
  const auto run_on = [=](std::optional<std::size_t> samples) {
    const Model model = Model::load(job.quantized);
    Session session(model, run);
    const auto data = open_data(job.data, model, {.samples = samples});
    while (const auto sample = data->next()) session.run(*sample);
  };
  const QuantizeOptions int4{.mode = Mode::weights, .weights = ElementType::int4, .run = run};
  return {
      {"fast", [=] { with_data(Effort::fast); }},
      {"normal", [=] { with_data(Effort::normal); }},
      {"best", [=] { with_data(Effort::best); }},
      {"dynamic", [=] { quantize(Model::load(job.model), {.run = run}).model.save(job.output); }},
      {"int4", [=] { quantize(Model::load(job.model), int4).model.save(job.output); }},
      {"calibrate",
       [=] {
         const Model model = Model::load(job.model);
         collect_statistics(model, *open_data(job.data, model), {.run = run}).save(job.output);
       }},
      {"outputs", [=] { compare_on(0); }},
      {"layers", [=] { compare_on(CompareOptions().layer_samples); }},
      {"load", [=] { run_on(1); }},
      {"run", [=] { run_on(std::nullopt); }},
      {"convert", [=] { convert(Model::load(job.quantized), Format::qoperator).save(job.output); }},
      {"inspect", [=] { inspect(Model::load(job.quantized)); }},
  };
}

void check(qfuse_status status) {
  if (status != QFUSE_OK) throw std::runtime_error(qfuse_last_error());
}

/// The handle that `function` makes. It lives until the process ends.
template <class Handle>
Handle* made(auto function, auto... arguments) {
  Handle* handle = nullptr;
  check(function(arguments..., &handle));
  return handle;
}

qfuse_model* c_model(const std::string& path) { return made<qfuse_model>(qfuse_model_load, path.c_str()); }

qfuse_data* c_data(const Job& job, const qfuse_model* model) {
  return made<qfuse_data>(qfuse_data_open, job.data.c_str(), model);
}

qfuse_options* c_options(const Job& job, std::map<std::string, std::string> words = {}) {
  auto* options = made<qfuse_options>(qfuse_options_create);
  words["threads"] = job.threads;
  for (const auto& [name, value] : words) check(qfuse_options_set(options, name.c_str(), value.c_str()));
  return options;
}

void c_quantize(const Job& job, const std::map<std::string, std::string>& words) {
  const qfuse_model* model = c_model(job.model);
  qfuse_model* quantized = nullptr;
  check(qfuse_quantize(model, words.contains("effort") ? c_data(job, model) : nullptr, c_options(job, words),
                       &quantized, nullptr));
  check(qfuse_model_save(quantized, job.output.c_str()));
}

/// C leaves the reading of samples to the caller, here with C++.
void c_run(const Job& job, std::size_t samples) {
  auto* session = made<qfuse_session>(qfuse_session_create, c_model(job.quantized), c_options(job));
  const auto data = qfuse::open_data(job.data);
  for (std::optional<qfuse::Sample> sample; samples-- > 0 && (sample = data->next());) {
    std::vector<qfuse_tensor> inputs;
    for (const auto& [name, tensor] : *sample) {
      inputs.push_back({name.c_str(), static_cast<std::int32_t>(tensor.type()), tensor.rank(), tensor.shape().data(),
                        tensor.bytes()});
    }
    qfuse_outputs_free(made<qfuse_outputs>(qfuse_session_run, session, inputs.data(), inputs.size()));
  }
}

Features in_c(const Job& job) {
  return {
      {"fast", [=] { c_quantize(job, {{"effort", "fast"}}); }},
      {"normal", [=] { c_quantize(job, {{"effort", "normal"}}); }},
      {"best", [=] { c_quantize(job, {{"effort", "best"}}); }},
      {"dynamic", [=] { c_quantize(job, {}); }},
      {"int4", [=] { c_quantize(job, {{"mode", "weights"}, {"weights", "int4"}}); }},
      {"calibrate",
       [=] {
         const qfuse_model* model = c_model(job.model);
         check(qfuse_statistics_save(
             made<qfuse_statistics>(qfuse_statistics_collect, model, c_data(job, model), c_options(job), 0, 1),
             job.output.c_str()));
       }},
      {"outputs",
       [=] {
         const qfuse_model* model = c_model(job.model);
         made<qfuse_report>(qfuse_compare, model, c_model(job.quantized), c_data(job, model), c_options(job));
       }},
      {"load", [=] { c_run(job, 1); }},
      {"run", [=] { c_run(job, SIZE_MAX); }},
  };
}

}  // namespace

int main(int count, char** given) try {
  const std::vector<std::string> words(given, given + count);
  if (count != 8) throw std::invalid_argument("usage: feature-timer c|cpp FEATURE FLOAT QUANTIZED DATA OUTPUT THREADS");
  const Job job{words[3], words[4], words[5], words[6], words[7]};
  const Features features = words[1] == "c" ? in_c(job) : in_cpp(job);
  if (!features.contains(words[2])) {
    std::cout << "null\n";
    return 0;
  }
  const auto start = std::chrono::steady_clock::now();
  features.at(words[2])();
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
