#include "results.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

namespace qfuse::python {
namespace {

using namespace nb::literals;

nb::object result_class(const char* name) { return nb::module_::import_("qfuse._results").attr(name); }

nb::object type_name(std::optional<ElementType> type) { return type ? as_str(name_of(*type)) : nb::none(); }

nb::object item(const std::string& sentence) { return as_str(sentence); }

nb::object item(const OutputError& output) {
  return result_class("OutputError")("name"_a = as_str(output.name), "sqnr_db"_a = output.sqnr_db,
                                     "cosine"_a = output.cosine, "max_error"_a = output.max_error,
                                     "top1_agreement"_a = output.top1_agreement);
}

nb::object item(const FloatNode& node) {
  return result_class("FloatNode")("name"_a = as_str(node.name), "op"_a = as_str(node.op),
                                   "reason"_a = as_str(node.reason));
}

nb::object item(const RelaxedNode& node) {
  return result_class("RelaxedNode")(
      "name"_a = as_str(node.name), "op"_a = as_str(node.op), "treatment"_a = as_str(name_of(node.treatment)),
      "weights"_a = type_name(node.weights), "activations"_a = type_name(node.activations), "gain_db"_a = node.gain_db);
}

nb::object item(const IntegerPort& port) {
  return result_class("IntegerPort")("name"_a = as_str(port.name), "is_input"_a = port.is_input,
                                     "type"_a = type_name(port.type), "scale"_a = port.scale,
                                     "zero_point"_a = port.zero_point);
}

nb::object item(const LayerError& layer) {
  return result_class("LayerError")("name"_a = as_str(layer.name), "op"_a = as_str(layer.op),
                                    "local_sqnr_db"_a = layer.local_sqnr_db,
                                    "accumulated_sqnr_db"_a = layer.accumulated_sqnr_db,
                                    "alone_sqnr_db"_a = layer.alone_sqnr_db, "damage_percent"_a = layer.damage_percent);
}

nb::object folder_class(const char* name) { return nb::module_::import_("qfuse._folder").attr(name); }

nb::object item(const GeneratedTexts& texts) {
  return folder_class("GeneratedTexts")("sample"_a = as_str(texts.sample), "prompt"_a = as_str(texts.prompt),
                                        "reference"_a = as_str(texts.reference),
                                        "candidate"_a = as_str(texts.candidate));
}

nb::object item(const CandidateReport& page) { return as_object(page); }

template <class T>
nb::list items(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(item(value));
  return list;
}

nb::object task_object(const TaskError& task) {
  const nb::dict fields;
  if (const auto& error = task.generation) {
    fields["divergence"] = error->divergence;
    fields["equal_tokens"] = error->equal_tokens;
    fields["texts"] = items(error->texts);
  }
  if (const auto& error = task.embedding) {
    fields["mean_cosine"] = error->mean_cosine;
    fields["least_cosine"] = error->least_cosine;
    fields["kept_neighbours"] = error->kept_neighbours;
  }
  return folder_class("TaskError")("verdict"_a = as_str(verdict(task)), "samples"_a = task.samples, **fields);
}

}  // namespace

nb::object as_str(std::string_view words) {
  PyObject* decoded = PyUnicode_DecodeUTF8(words.data(), static_cast<Py_ssize_t>(words.size()), "backslashreplace");
  if (!decoded) throw nb::python_error();
  return nb::steal(decoded);
}

nb::dict as_dict(const Sample& sample) {
  nb::dict tensors;
  for (const auto& [name, tensor] : sample) {
    // A copy, since an output may be one of the model's constants.
    tensors[as_str(name)] = nb::make_tuple(static_cast<int>(tensor.type()), tensor.shape(),
                                           nb::bytearray(tensor.bytes(), tensor.byte_size()));
  }
  return tensors;
}

nb::object as_object(const QuantizeReport& report) {
  const nb::dict bits;
  for (const BitCount& count : report.bits) bits[nb::int_(count.bits)] = count.weights;
  return result_class("QuantizeReport")(
      "acceptable"_a = report.acceptable, "samples"_a = report.samples, "measured_samples"_a = report.measured_samples,
      "float_bytes"_a = report.float_bytes, "quantized_bytes"_a = report.quantized_bytes, "opset"_a = report.opset,
      "outputs"_a = items(report.outputs), "drop"_a = report.drop, "quantized_products"_a = report.quantized_products,
      "quantized_tables"_a = report.quantized_tables, "integer_share"_a = report.integer_share,
      "speedup"_a = report.speedup, "relaxed_nodes"_a = items(report.relaxed_nodes),
      "float_nodes"_a = items(report.float_nodes), "integer_ports"_a = items(report.integer_ports),
      "warnings"_a = items(report.warnings), "bits"_a = bits, "unpacked_bytes"_a = report.unpacked_bytes,
      "resumed_layers"_a = report.resumed_layers);
}

nb::object as_object(const CandidateReport& page) {
  const Comparison& comparison = page.comparison;
  return result_class("Comparison")(
      "verdict"_a = as_str(verdict(comparison)), "samples"_a = comparison.samples,
      "outputs"_a = items(comparison.outputs), "reference_top1"_a = comparison.reference_top1,
      "candidate_top1"_a = comparison.candidate_top1, "reference_perplexity"_a = comparison.reference_perplexity,
      "candidate_perplexity"_a = comparison.candidate_perplexity, "layers"_a = items(comparison.layers),
      "warnings"_a = items(comparison.warnings), "_page"_a = nb::cast(page, nb::rv_policy::copy));
}

nb::object as_object(const FolderReport& report) {
  const nb::dict graphs;
  for (const GraphReport& graph : report.graphs) graphs[as_str(graph.file)] = as_object(graph.report);
  return folder_class("FolderReport")("acceptable"_a = report.acceptable, "samples"_a = report.samples,
                                      "task"_a = task_object(report.task), "graphs"_a = graphs,
                                      "skipped"_a = items(report.skipped), "warnings"_a = items(report.warnings));
}

nb::object as_object(const FolderComparison& comparison) {
  return folder_class("FolderComparison")("task"_a = task_object(comparison.task),
                                          "graphs"_a = items(reports_of(comparison)),
                                          "warnings"_a = items(comparison.warnings));
}

}  // namespace qfuse::python
