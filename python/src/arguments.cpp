#include "arguments.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace qfuse::python {
namespace {

using By = NodeSelector::By;

class IteratorSource : public DataSource {
 public:
  IteratorSource(nb::handle iterator, std::optional<std::size_t> size) : iterator_(iterator), size_(size) {}

  std::optional<Sample> next() override {
    const nb::gil_scoped_acquire gil;
    const nb::object item = nb::steal(PyIter_Next(iterator_.ptr()));
    if (PyErr_Occurred()) throw nb::python_error();
    if (!item.is_valid()) return std::nullopt;
    ++given_;
    return sample_from(item);
  }

  std::optional<std::size_t> size() const override { return size_; }
  std::string name() const override { return given_ == 0 ? "the data" : "sample " + std::to_string(given_ - 1); }

 private:
  nb::handle iterator_;
  std::optional<std::size_t> size_;
  std::size_t given_ = 0;
};

nb::handle find(const nb::dict& given, const char* key) {
  const nb::handle value = PyDict_GetItemString(given.ptr(), key);
  return value.is_valid() && !value.is_none() ? value : nb::handle();
}

template <class T>
void read(const nb::dict& given, const char* key, T& target) {
  const nb::handle value = find(given, key);
  if (value.is_valid() && !nb::try_cast(value, target))
    throw nb::type_error((std::string(key) + ": cannot take " + nb::repr(value).c_str()).c_str());
}

template <class T>
void read_choice(const nb::dict& given, const char* key, T& target, const std::map<std::string, T>& choices) {
  std::optional<std::string> word;
  read(given, key, word);
  if (!word) return;
  if (!choices.contains(*word)) {
    std::string known;
    for (const auto& choice : choices) known += choice.first + ", ";
    throw InputError(std::string(key) + ": expected one of " + known + "found \"" + *word + '"');
  }
  target = choices.at(*word);
}

/// Any of ONNX's types: the library says which it implements.
template <class Type>
void read_type(const nb::dict& given, const char* key, Type& target) {
  std::optional<std::string> word;
  read(given, key, word);
  if (!word) return;
  for (int number = 1; number <= static_cast<int>(ElementType::int2); ++number) {
    target = static_cast<ElementType>(number);
    if (name_of(static_cast<ElementType>(number)) == *word) return;
  }
  throw InputError(std::string(key) + ": expected a type such as int8, found \"" + *word + '"');
}

Target target_from(const nb::dict& given) {
  std::map<std::string, Target> choices;
  for (const Target each : kTargets) choices.emplace(name_of(each), each);
  Target target = Target::onnxruntime;
  read_choice(given, "target", target, choices);
  return target;
}

std::vector<NodeSelector> selectors(const nb::dict& given, const std::string& verb) {
  std::vector<std::string> names, ops;
  read(given, verb.c_str(), names);
  read(given, (verb + "_ops").c_str(), ops);
  bool missing_ok = false;
  read(given, "missing_ok", missing_ok);
  std::vector<NodeSelector> all;
  all.reserve(ops.size() + names.size());
  for (const std::string& op : ops) all.push_back({By::op, op, missing_ok});
  for (const std::string& name : names)
    all.push_back({name.find_first_of("*?") == std::string::npos ? By::name : By::pattern, name, missing_ok});
  return all;
}

void read_rules(const nb::dict& given, QuantizeOptions& options) {
  options.include = selectors(given, "include");
  for (const NodeSelector& nodes : selectors(given, "relax")) options.nodes.push_back({nodes, Treatment::relaxed});
  for (const NodeSelector& nodes : selectors(given, "exclude")) options.nodes.push_back({nodes, Treatment::excluded});
  std::map<std::string, std::pair<float, float>> ranges;
  read(given, "ranges", ranges);
  for (const auto& [name, range] : ranges) options.tensors.push_back({name, range.first, range.second});
  std::optional<std::filesystem::path> config;
  read(given, "config", config);
  if (config) read_config(*config, options);
}

void read_numbers(const nb::dict& given, QuantizeOptions& options) {
  read_choice(given, "method", options.method,
              {{"auto", Method::automatic},
               {"minmax", Method::minmax},
               {"mse", Method::mse},
               {"entropy", Method::entropy},
               {"percentile", Method::percentile}});
  read(given, "percentile", options.percentile);
  if (find(given, "percentile").is_valid() && options.method != Method::percentile)
    throw InputError("percentile: it needs method=\"percentile\"");
  read_type(given, "activations", options.activations);
  read_type(given, "weights", options.weights);
  read(given, "symmetric", options.symmetric);
  read(given, "reduce_range", options.reduce_range);
  read(given, "per_tensor_weights", options.per_tensor_weights);
  read(given, "seven_bit_weights", options.seven_bit_weights);
  read(given, "pair_rule", options.pair_rule);
  read(given, "input_shapes", options.input_shapes);
  read(given, "block_size", options.block_size);
  read(given, "opset", options.max_opset);
  read(given, "integer_io", options.integer_io);
}

void read_guard(const nb::dict& given, QuantizeOptions& options) {
  read(given, "min_sqnr", options.min_sqnr);
  read(given, "min_integer", options.min_integer);
  read(given, "max_growth", options.max_growth);
  read(given, "max_drop", options.max_drop);
  read(given, "labels", options.labels);
  if (const nb::handle metric = find(given, "metric"); metric.is_valid()) {
    options.metric = [metric](const Model& model) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<double>(metric(Model(model)));
    };
  }
}

/// Set even without a callback, since this is where Python's signal handlers get their turn.
Progress progress_from(const nb::dict& given) {
  return
      [callback = find(given, "progress")](std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
        const nb::gil_scoped_acquire gil;
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        if (callback.is_valid()) callback(stage, done, total);
      };
}

void warn(const std::string& sentence) {
  const nb::gil_scoped_acquire gil;
  nb::module_::import_("qfuse._errors").attr("warn")(sentence);
}

}  // namespace

Buffer::Buffer(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
}

Sample sample_from(nb::handle tensors) {
  Sample sample;
  for (const auto& [name, encoded] : nb::cast<nb::dict>(tensors)) {
    Tensor tensor(static_cast<ElementType>(nb::cast<int>(encoded[0])), nb::cast<Shape>(encoded[1]));
    const Buffer buffer(encoded[2]);
    if (buffer.values().size() != tensor.byte_size()) throw InputError("an array's size does not match its shape");
    std::ranges::copy(buffer.values(), tensor.bytes());
    sample[nb::cast<std::string>(name)] = std::move(tensor);
  }
  return sample;
}

std::unique_ptr<DataSource> source_from(nb::handle data, const Model& model, bool fill_last_batch) {
  if (nb::isinstance<nb::tuple>(data))
    return std::make_unique<IteratorSource>(data[0], nb::cast<std::optional<std::size_t>>(data[1]));
  return open_data(nb::cast<std::filesystem::path>(data), model, {.fill_last_batch = fill_last_batch, .note = warn});
}

RunOptions run_options(const nb::dict& given) {
  RunOptions options;
  read(given, "threads", options.threads);
  read(given, "isa", options.isa);
  return options;
}

QuantizeOptions quantize_options(const nb::dict& given) {
  QuantizeOptions options{.target = target_from(given)};
  read_choice(given, "mode", options.mode,
              {{"static", Mode::calibrated}, {"dynamic", Mode::dynamic}, {"weights", Mode::weights}});
  read_choice(given, "format", options.format,
              {{"qdq", Format::qdq}, {"qoperator", Format::qoperator}, {"fake-quant", Format::fake_quant}});
  read_choice(given, "effort", options.effort,
              {{"fast", Effort::fast}, {"normal", Effort::normal}, {"best", Effort::best}});
  read_numbers(given, options);
  read_rules(given, options);
  read_guard(given, options);
  options.run = run_options(given);
  options.progress = progress_from(given);
  return options;
}

CompareOptions compare_options(const nb::dict& given) {
  CompareOptions options{.run = run_options(given), .progress = progress_from(given)};
  read(given, "labels", options.labels);
  return options;
}

StatisticsOptions statistics_options(const nb::dict& given) {
  std::pair<std::size_t, std::size_t> shard{0, 1};
  read(given, "shard", shard);
  return {{shard.first, shard.second}, run_options(given), progress_from(given), target_from(given)};
}

}  // namespace qfuse::python
