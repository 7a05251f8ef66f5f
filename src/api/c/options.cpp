// Options by name, so that a new one changes no struct.
#include <algorithm>
#include <charconv>

#include "api/c/handles.h"
#include "options/table.h"
#include "qfuse/shapes.h"

namespace qfuse::c {
namespace {

using Text = const std::string&;

template <class T>
void set(T* member, Text word) {
  options::Bare<T> value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc{} || end != word.data() + word.size())
    fail_input("expected a {}number, found \"{}\"", std::is_integral_v<decltype(value)> ? "whole " : "", word);
  *member = value;
}

void set(bool* member, Text word) { *member = options::value_of(word, {{"true", true}, {"false", false}}) != 0; }
void set(std::string* member, Text word) { *member = word; }
void set(const options::Rule& rule, Text word) { rule.add(word); }
void set(const options::InputShapes& shapes, Text word) { add_input_shape(word, *shapes.job); }

void set(const options::Choice& choice, Text word) {
  // A weight's type for activations, or the reverse, is left for the job to refuse as unsupported.
  for (const options::Words& types : {options::weight_types(), options::activation_types()}) {
    if (choice.is_type && std::ranges::count(types, word, &options::Word::text) > 0)
      return choice.set(value_of(word, types));
  }
  choice.set(value_of(word, choice.words));
}

void set_by_name(QuantizeOptions& job, Text name, Text value) {
  std::string config;
  options::Table table = options::table_of(job);
  for (const options::Option& option : options::table_of(job.run)) table.push_back(option);
  table.push_back({"config", &config});
  const options::Option option = find(table, name);
  try {
    std::visit([&](const auto& field) { set(field, value); }, option.field);
    if (name == "config") read_config(config, job);
  } catch (...) {
    rethrow_in(name);
  }
}

}  // namespace

const QuantizeOptions& options_of(const qfuse_options* options) {
  static const QuantizeOptions kDefaults;
  if (!options) return kDefaults;
  if (options->has_percentile && options->options.method != Method::percentile)
    fail_input("percentile: it needs the method percentile");
  return options->options;
}

}  // namespace qfuse::c

using namespace qfuse;
using namespace qfuse::c;

qfuse_status qfuse_options_create(qfuse_options** options) {
  return create(options, [] { return qfuse_options{}; });
}

qfuse_status qfuse_options_set(qfuse_options* options, const char* name, const char* value) {
  return guarded([&] {
    set_by_name(required(options, "options")->options, required(name, "name"), required(value, "value"));
    options->has_percentile |= std::string_view(name) == "percentile";
  });
}

qfuse_status qfuse_options_set_progress(qfuse_options* options, qfuse_progress progress, void* user) {
  const auto forward = [=](std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
    check_callback(progress(user, std::string(stage).c_str(), done, total.value_or(0)), "progress");
  };
  return guarded([&] { required(options, "options")->options.progress = progress ? forward : Progress{}; });
}

qfuse_status qfuse_options_set_metric(qfuse_options* options, qfuse_metric metric, void* user) {
  const auto forward = [=](const Model& model) {
    const qfuse_model handle{model};
    double score = 0;
    check_callback(metric(user, &handle, &score), "metric");
    return score;
  };
  return guarded([&] {
    required(options, "options")->options.metric = nullptr;
    if (metric) options->options.metric = forward;
  });
}

void qfuse_options_free(qfuse_options* options) { delete options; }
