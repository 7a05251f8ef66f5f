#include "results.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

namespace qfuse::python {
namespace {

nb::object item(const std::string& sentence) { return as_str(sentence); }

nb::dict node_item(const std::string& name, const std::string& op) {
  nb::dict fields;
  fields["name"] = as_str(name);
  fields["op"] = as_str(op);
  return fields;
}

nb::dict item(const OutputError& output) {
  nb::dict fields;
  fields["name"] = as_str(output.name);
  fields["sqnr_db"] = output.sqnr_db;
  fields["cosine"] = output.cosine;
  fields["max_error"] = output.max_error;
  fields["top1_agreement"] = output.top1_agreement;
  return fields;
}

nb::dict item(const FloatNode& node) {
  nb::dict fields = node_item(node.name, node.op);
  fields["reason"] = as_str(node.reason);
  return fields;
}

nb::dict item(const RelaxedNode& node) {
  nb::dict fields = node_item(node.name, node.op);
  fields["treatment"] = as_str(name_of(node.treatment));
  fields["weights"] = node.weights ? as_str(name_of(*node.weights)) : nb::none();
  fields["activations"] = node.activations ? as_str(name_of(*node.activations)) : nb::none();
  fields["gain_db"] = node.gain_db;
  return fields;
}

nb::dict item(const IntegerPort& port) {
  nb::dict fields;
  fields["name"] = as_str(port.name);
  fields["is_input"] = port.is_input;
  fields["type"] = as_str(name_of(port.type));
  fields["scale"] = port.scale;
  fields["zero_point"] = port.zero_point;
  return fields;
}

nb::dict item(const LayerError& layer) {
  nb::dict fields = node_item(layer.name, layer.op);
  fields["local_sqnr_db"] = layer.local_sqnr_db;
  fields["accumulated_sqnr_db"] = layer.accumulated_sqnr_db;
  fields["alone_sqnr_db"] = layer.alone_sqnr_db;
  fields["damage_percent"] = layer.damage_percent;
  return fields;
}

template <class T>
nb::list items(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(item(value));
  return list;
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

nb::dict as_dict(const QuantizeReport& report) {
  nb::dict fields;
  fields["acceptable"] = report.acceptable;
  fields["samples"] = report.samples;
  fields["measured_samples"] = report.measured_samples;
  fields["float_bytes"] = report.float_bytes;
  fields["quantized_bytes"] = report.quantized_bytes;
  fields["opset"] = report.opset;
  fields["outputs"] = items(report.outputs);
  fields["drop"] = report.drop;
  fields["quantized_products"] = report.quantized_products;
  fields["quantized_tables"] = report.quantized_tables;
  fields["integer_share"] = report.integer_share;
  fields["relaxed_nodes"] = items(report.relaxed_nodes);
  fields["float_nodes"] = items(report.float_nodes);
  fields["integer_ports"] = items(report.integer_ports);
  fields["warnings"] = items(report.warnings);
  return fields;
}

nb::dict as_dict(const Comparison& comparison) {
  nb::dict fields;
  fields["verdict"] = as_str(verdict(comparison));
  fields["samples"] = comparison.samples;
  fields["outputs"] = items(comparison.outputs);
  fields["reference_top1"] = comparison.reference_top1;
  fields["candidate_top1"] = comparison.candidate_top1;
  fields["reference_perplexity"] = comparison.reference_perplexity;
  fields["candidate_perplexity"] = comparison.candidate_perplexity;
  fields["layers"] = items(comparison.layers);
  fields["warnings"] = items(comparison.warnings);
  return fields;
}

}  // namespace qfuse::python
