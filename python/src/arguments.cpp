#include "arguments.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "options/table.h"

namespace qfuse::python {
namespace {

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
void read_field(const nb::dict& given, const std::string& key, T* member) {
  read(given, key.c_str(), *member);
}

void read_field(const nb::dict& given, const std::string& key, const options::InputShapes& shapes) {
  read(given, key.c_str(), shapes.job->input_shapes);
}

void read_field(const nb::dict& given, const std::string& key, const options::Rule& rule) {
  std::vector<std::string> words;
  bool missing_ok = false;
  read(given, key.c_str(), words);
  read(given, "missing_ok", missing_ok);
  for (const std::string& word : words) rule.add(word, missing_ok);
}

void read_field(const nb::dict& given, const std::string& key, const options::Choice& choice) try {
  std::optional<std::string> word;
  read(given, key.c_str(), word);
  // Any of ONNX's types: the library says which it implements.
  for (int type = 1; choice.is_type && type <= static_cast<int>(ElementType::int2); ++type) {
    if (name_of(static_cast<ElementType>(type)) == word) return choice.set(type);
  }
  if (word) choice.set(value_of(*word, choice.words));
} catch (const InputError& error) {
  throw InputError(key + ": " + error.what());
}

/// Backwards, since the rule that is added last wins.
void read_table(const nb::dict& given, const options::Table& table) {
  for (auto option = table.rbegin(); option != table.rend(); ++option)
    std::visit([&](const auto& field) { read_field(given, option->key(), field); }, option->field);
}

/// A choice's words, or else an empty value of the type that the keyword takes.
template <class T>
nb::object example_of(T* /*member*/) {
  return nb::cast(options::Bare<T>{});
}
nb::object example_of(const options::Choice& choice) { return nb::cast(texts_of(choice.words)); }
nb::object example_of(const options::Rule& /*rule*/) { return nb::make_tuple(); }
nb::object example_of(const options::InputShapes& /*shapes*/) { return nb::dict(); }

/// Set even without a callback, since this is where Python's signal handlers get their turn.
Progress progress_from(const nb::dict& given) {
  return
      [callback = find(given, "progress")](std::string_view stage, std::size_t done, std::optional<std::size_t> total) {
        const nb::gil_scoped_acquire gil;
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        if (callback.is_valid()) callback(stage, done, total);
      };
}

std::unique_ptr<DataSource> iterator_source(nb::handle data) {
  return std::make_unique<IteratorSource>(data[0], nb::cast<std::optional<std::size_t>>(data[1]));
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
  if (nb::isinstance<nb::tuple>(data)) return iterator_source(data);
  return open_data(nb::cast<std::filesystem::path>(data), model, {.fill_last_batch = fill_last_batch, .note = warn});
}

std::unique_ptr<DataSource> source_from(nb::handle data, const Folder& folder) {
  if (nb::isinstance<nb::tuple>(data)) return iterator_source(data);
  const auto path = nb::cast<std::filesystem::path>(data);
  const nb::gil_scoped_release released;
  return open_data(path, folder, {.note = warn});
}

nb::list quantize_keywords() {
  QuantizeOptions defaults;
  nb::list keywords;
  for (const options::Option& option : options::table_of(defaults)) {
    const nb::object example = std::visit([](const auto& field) { return example_of(field); }, option.field);
    keywords.append(nb::make_tuple(option.key(), example, option.flag(), option.help));
  }
  return keywords;
}

RunOptions run_options(const nb::dict& given) {
  RunOptions run;
  read_table(given, options::table_of(run));
  return run;
}

QuantizeOptions quantize_options(const nb::dict& given) {
  QuantizeOptions job{.run = run_options(given), .progress = progress_from(given)};
  read_table(given, options::table_of(job));
  if (find(given, "percentile").is_valid() && job.method != Method::percentile)
    throw InputError("percentile: it needs method=\"percentile\"");
  std::map<std::string, std::pair<float, float>> ranges;
  read(given, "ranges", ranges);
  bool missing_ok = false;
  read(given, "missing_ok", missing_ok);
  for (const auto& [name, range] : ranges) job.tensors.push_back({name, range.first, range.second, missing_ok});
  std::optional<std::filesystem::path> config;
  read(given, "config", config);
  if (config) read_config(*config, job);
  read(given, "labels", job.labels);
  if (const nb::handle metric = find(given, "metric"); metric.is_valid()) {
    job.metric = [metric](const Model& model) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<double>(metric(Model(model)));
    };
  }
  return job;
}

CompareOptions compare_options(const nb::dict& given) {
  CompareOptions options{.run = run_options(given), .progress = progress_from(given)};
  read(given, "labels", options.labels);
  return options;
}

StatisticsOptions statistics_options(const nb::dict& given) {
  std::pair<std::size_t, std::size_t> shard{0, 1};
  read(given, "shard", shard);
  const QuantizeOptions job = quantize_options(given);
  return {{shard.first, shard.second}, job.run, job.progress, job.target};
}

}  // namespace qfuse::python
