// qfuse._native, which is private to the package. qfuse/_native.pyi has its types.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "results.h"

namespace qfuse::python {
namespace {

using Path = std::filesystem::path;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class Job>
auto without_gil(const Job& job) {
  const nb::gil_scoped_release released;
  return job();
}

void set_error(const char* kind, const Error& error) {
  const nb::object type = nb::module_::import_("qfuse._errors").attr(kind);
  PyErr_SetObject(type.ptr(), as_str(error.what()).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    set_error("InputError", error);
  } catch (const UnsupportedError& error) {
    set_error("UnsupportedError", error);
  }
}

/// Model and Statistics are read and written in the same way.
template <class T>
nb::class_<T> bind_stored(nb::module_& module, const char* name) {
  return nb::class_<T>(module, name)
      .def_static("load", &T::load, WithoutGil())
      .def_static("from_bytes",
                  [](nb::handle bytes) {
                    const Buffer buffer(bytes);
                    return without_gil([&] { return T::from_bytes(buffer.values()); });
                  })
      .def("to_bytes", [](const T& stored) {
        const std::vector<std::byte> bytes = without_gil([&] { return stored.to_bytes(); });
        return nb::bytes(bytes.data(), bytes.size());
      });
}

void bind_model(nb::module_& module) {
  bind_stored<Model>(module, "Model")
      .def(
          "save", [](const Model& model, const Path& path, bool external) { model.save(path, {external}); },
          WithoutGil())
      .def("input_names", &Model::input_names)
      .def("output_names", &Model::output_names);
  nb::class_<Session>(module, "Session")
      .def("__init__",
           [](Session* session, const Model& model, const nb::dict& given) {
             const RunOptions options = run_options(given);
             without_gil([&] { new (session) Session(model, options); });
           })
      .def("run", [](Session& session, nb::handle tensors) {
        const Sample inputs = sample_from(tensors);
        return as_dict(without_gil([&] { return session.run(inputs); }));
      });
}

void bind_statistics(nb::module_& module) {
  bind_stored<Statistics>(module, "Statistics")
      .def_static(
          "merge", [](const std::vector<Statistics>& parts) { return Statistics::merge(parts); }, WithoutGil())
      .def("save", &Statistics::save, WithoutGil())
      .def("samples", &Statistics::samples);
  nb::class_<Observer>(module, "Observer")
      .def("__init__", [](Observer* observer, const Model& model,
                          const nb::dict& given) { new (observer) Observer(model, statistics_options(given).target); })
      .def("model", [](const Observer& observer) { return observer.model(); })
      .def("tensors", &Observer::tensors)
      .def("statistics", &Observer::statistics, WithoutGil())
      .def("observe", [](Observer& observer, const std::string& tensor, nb::handle values) {
        const Buffer buffer(values);
        without_gil([&] { observer.observe(tensor, buffer.values<float>()); });
      });
  module.def("calibrate", [](const Model& model, nb::handle data, const nb::dict& given) {
    const StatisticsOptions options = statistics_options(given);
    const auto source = source_from(data, model, true);
    return without_gil([&] { return collect_statistics(model, *source, options); });
  });
}

/// For engines that Python drives. It is not for threads to share.
struct DataFile {
  std::unique_ptr<DataSource> source;
};

void bind_data_file(nb::module_& module) {
  nb::class_<DataFile>(module, "DataFile")
      .def("__init__", [](DataFile* file, const Model& model,
                          nb::handle path) { new (file) DataFile{source_from(path, model, true)}; })
      .def("next", [](DataFile& file) -> nb::object {
        const std::optional<Sample> sample = file.source->next();
        if (!sample) return nb::none();
        return as_dict(*sample);
      });
}

/// `data` holds nothing, statistics, or what source_from() takes.
nb::tuple quantize_job(const Model& model, const nb::list& data, const nb::dict& given) {
  const QuantizeOptions options = quantize_options(given);
  const QuantizeResult result = [&] {
    if (data.size() == 0) return without_gil([&] { return quantize(model, options); });
    if (nb::isinstance<Statistics>(data[0])) {
      const auto statistics = nb::cast<Statistics>(data[0]);
      return without_gil([&] { return quantize(model, statistics, options); });
    }
    const auto source = source_from(data[0], model, options.labels.empty());
    return without_gil([&] { return quantize(model, *source, options); });
  }();
  return nb::make_tuple(Model(result.model), as_object(result.report));
}

nb::object compare_job(const Model& reference, const Model& candidate, nb::handle data, const nb::dict& given) {
  const CompareOptions options = compare_options(given);
  const auto source = source_from(data, reference, false);
  return as_object(without_gil(
      [&] { return CandidateReport{compare(reference, candidate, *source, options), float_products(candidate)}; }));
}

void bind_folder(nb::module_& module) {
  nb::class_<Folder>(module, "Folder")
      .def_static(
          "open", [](const Path& place) { return Folder::open(place); }, WithoutGil())
      .def("graph_files", &Folder::graph_files)
      .def("graph", &Folder::graph, WithoutGil())
      .def(
          "save",
          [](const Folder& folder, const Path& path, const std::string& suffix, bool external) {
            folder.save(path, {{external}, suffix});
          },
          WithoutGil());
  module.def("is_folder", is_folder);
  module.def("set_default_python", set_default_python);
  module.def("quantize_folder", [](const Folder& folder, const nb::list& data, const nb::dict& given) {
    const QuantizeOptions options = quantize_options(given);
    const auto source = data.size() > 0 ? source_from(data[0], folder) : nullptr;
    const FolderResult result =
        without_gil([&] { return source ? quantize(folder, *source, options) : quantize(folder, options); });
    return nb::make_tuple(Folder(result.folder), as_object(result.report));
  });
  module.def(
      "compare_folders", [](const Folder& reference, const Folder& candidate, nb::handle data, const nb::dict& given) {
        const FolderCompareOptions options{compare_options(given)};
        const auto source = source_from(data, reference);
        return as_object(without_gil([&] { return compare(reference, {&candidate, 1}, *source, options).at(0); }));
      });
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate);
  // Objects that outlive the interpreter, as in a daemon thread, are no reason to print.
  nb::set_leak_warnings(false);
  bind_model(module);
  bind_statistics(module);
  bind_data_file(module);
  bind_folder(module);
  const nb::class_<CandidateReport> page(module, "Page");
  module.def(
      "save_pages", [](const Path& path, const std::vector<CandidateReport>& pages) { write_html(path, pages); },
      WithoutGil());
  module.def("quantize", quantize_job);
  module.def("quantize_keywords", quantize_keywords);
  module.def("compare", compare_job);
  module.def("version", version);
}

}  // namespace
}  // namespace qfuse::python

NB_MODULE(_native, module) { qfuse::python::bind(module); }
