// Options by name, so that a new one changes no struct.
#include <charconv>

#include "api/c/handles.h"
#include "qfuse/shapes.h"

namespace qfuse::c {
namespace {

using Word = const std::string&;

template <class T>
T choice(Word word, std::initializer_list<std::pair<const char*, T>> choices) {
  std::vector<std::string> known;
  for (const auto& [name, value] : choices) {
    if (word == name) return value;
    known.emplace_back(name);
  }
  fail_input("expected one of {}, found \"{}\"", listed(known), word);
}

template <class T>
T number(Word word) {
  T value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc{} || end != word.data() + word.size())
    fail_input("expected a {}number, found \"{}\"", std::is_integral_v<T> ? "whole " : "", word);
  return value;
}

bool flag(Word word) { return choice<bool>(word, {{"true", true}, {"false", false}}); }

ElementType integer_type(Word word) {
  using enum ElementType;
  return choice<ElementType>(word,
                             {{"int8", int8}, {"uint8", uint8}, {"int4", int4}, {"uint16", uint16}, {"int16", int16}});
}

Target target(Word word) {
  std::vector<std::string> known;
  for (const Target each : kTargets) {
    if (word == known.emplace_back(name_of(each))) return each;
  }
  fail_input("expected one of {}, found \"{}\"", listed(known), word);
}

Mode mode(Word word) {
  return choice<Mode>(word, {{"static", Mode::calibrated}, {"dynamic", Mode::dynamic}, {"weights", Mode::weights}});
}

Format format(Word word) {
  using enum Format;
  return choice<Format>(word, {{"qdq", qdq}, {"qoperator", qoperator}, {"fake-quant", fake_quant}});
}

Effort effort(Word word) {
  return choice<Effort>(word, {{"normal", Effort::normal}, {"fast", Effort::fast}, {"best", Effort::best}});
}

Method method(Word word) {
  using enum Method;
  return choice<Method>(
      word, {{"auto", automatic}, {"minmax", minmax}, {"mse", mse}, {"entropy", entropy}, {"percentile", percentile}});
}

NodeSelector by_name(Word word) {
  return {word.find_first_of("*?") == std::string::npos ? NodeSelector::By::name : NodeSelector::By::pattern, word};
}

NodeSelector by_op(Word word) { return {NodeSelector::By::op, word}; }

template <auto kField, auto kParse>
void set(QuantizeOptions& options, Word word) {
  options.*kField = kParse(word);
}

template <Treatment kTreatment, auto kSelect>
void add_rule(QuantizeOptions& options, Word word) {
  options.nodes.push_back({kSelect(word), kTreatment});
}

using Options = QuantizeOptions;

constexpr std::pair<std::string_view, void (*)(Options&, Word)> kSetters[] = {
    {"target", set<&Options::target, target>},
    {"input-shape", [](Options& options, Word word) { add_input_shape(word, options); }},
    {"pair-rule", set<&Options::pair_rule, flag>},
    {"mode", set<&Options::mode, mode>},
    {"format", set<&Options::format, format>},
    {"effort", set<&Options::effort, effort>},
    {"method", set<&Options::method, method>},
    {"percentile", set<&Options::percentile, number<double>>},
    {"activations", set<&Options::activations, integer_type>},
    {"weights", set<&Options::weights, integer_type>},
    {"symmetric", set<&Options::symmetric, flag>},
    {"reduce-range", set<&Options::reduce_range, flag>},
    {"per-tensor-weights", set<&Options::per_tensor_weights, flag>},
    {"seven-bit-weights", set<&Options::seven_bit_weights, flag>},
    {"block-size", set<&Options::block_size, number<int>>},
    {"opset", set<&Options::max_opset, number<int>>},
    {"integer-io", set<&Options::integer_io, flag>},
    {"min-sqnr", set<&Options::min_sqnr, number<double>>},
    {"min-integer", set<&Options::min_integer, number<double>>},
    {"max-growth", set<&Options::max_growth, number<double>>},
    {"max-drop", set<&Options::max_drop, number<double>>},
    {"exclude", add_rule<Treatment::excluded, by_name>},
    {"exclude-op", add_rule<Treatment::excluded, by_op>},
    {"relax", add_rule<Treatment::relaxed, by_name>},
    {"relax-op", add_rule<Treatment::relaxed, by_op>},
    {"include", [](Options& options, Word word) { options.include.push_back(by_name(word)); }},
    {"include-op", [](Options& options, Word word) { options.include.push_back(by_op(word)); }},
    {"config", [](Options& options, Word word) { read_config(word, options); }},
    {"threads", [](Options& options, Word word) { options.run.threads = number<int>(word); }},
    {"isa", [](Options& options, Word word) { options.run.isa = word; }}};

void set_by_name(Options& options, Word name, Word value) {
  std::vector<std::string> known;
  for (const auto& [each, setter] : kSetters) {
    known.emplace_back(each);
    try {
      if (each == name) return setter(options, value);
    } catch (...) {
      rethrow_in(name);
    }
  }
  fail_input("unknown option \"{}\"{}", name, suggestion(name, known));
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
