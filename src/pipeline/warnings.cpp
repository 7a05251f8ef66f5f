#include "pipeline/warnings.h"

#include "core/element_type.h"
#include "io/onnx_file.h"
#include "targets/target.h"

namespace qfuse::pipeline {
namespace {

std::string label_of(const JudgedPart& part) {
  return text("\"{}\"{}", part.output, part.view.empty() ? "" : " (" + part.view + ")");
}

/// Null without parts. One that was not measured comes last.
const JudgedPart* nearest_to_its_bar(std::span<const JudgedPart> parts) {
  const auto margin = [](const JudgedPart& part) {
    return std::isnan(part.sqnr_db) ? INFINITY : part.sqnr_db - part.bar_db;
  };
  return parts.empty() ? nullptr : &*std::ranges::min_element(parts, {}, margin);
}

void warn_of_accuracy(QuantizeReport& report, const Settings& settings) {
  for (const OutputError& output : report.outputs) {
    if (output.skipped_samples > 0) {
      report.warnings.push_back(
          text("Output \"{}\" changed its shape in {} of {} samples, whose error is not measured.", output.name,
               output.skipped_samples, report.measured_samples));
    } else if (std::isnan(output.sqnr_db)) {
      report.warnings.push_back(
          text("No sample gave output \"{}\" a finite value, so its error is not measured.", output.name));
    }
  }
  if (const JudgedPart* worst = nearest_to_its_bar(report.parts); worst && worst->sqnr_db < worst->bar_db) {
    report.warnings.push_back(
        text("Output {} keeps only {:.1f} dB{}, under {} dB. Check the model's accuracy before you use it.",
             label_of(*worst), worst->sqnr_db, worst->condition.empty() ? "" : " " + worst->condition, worst->bar_db));
  }
  if (report.drop && settings.max_drop && *report.drop > *settings.max_drop)
    report.warnings.push_back(
        text("The score falls by {:.2f}, and may fall by only {}.", *report.drop, *settings.max_drop));
}

/// Of what the float model or the options brought with them, such as an op that the runtime lacks.
void warn_of_findings(QuantizeReport& report, const ir::Model& model, const Settings& settings) {
  const targets::TargetSpec& target = settings.runtime();
  std::set<std::string> listed, reasons, standard;
  ir::for_each_node(model.graph(), [&](const ir::Node& node) {
    if (node.domain().empty()) standard.insert(node.display_name());
  });
  for (const FloatNode& node : report.float_nodes) listed.insert(node.name);
  for (const Finding& finding : targets::audit(model, target.target).findings) {
    // An op of another domain may come with an extension, which is the user's to load.
    if (finding.fault == Fault::refused && !target.has_cpu_beside && settings.restates_ops &&
        standard.contains(finding.name))
      fail_unsupported("{} would refuse {} \"{}\": {}. The cure: {}", target.title, finding.op, finding.name,
                       finding.reason, finding.cure);
    const bool is_layer = finding.op.starts_with("Conv") || finding.op == "Gemm" || finding.op == "MatMul";
    const bool surprises = finding.fault == Fault::in_float && is_layer && !listed.contains(finding.name);
    if ((finding.fault != Fault::refused && !surprises) || !reasons.insert(finding.reason).second) continue;
    report.warnings.push_back(text("{} will {} {} \"{}\"{}: {}.", target.title, surprises ? "run" : "refuse",
                                   finding.op, finding.name, surprises ? " in float" : "", finding.reason));
  }
}

}  // namespace

void warn_of_measurements(QuantizeReport& report, const Settings& settings) {
  warn_of_accuracy(report, settings);
  if (settings.mode == Mode::weights || settings.has_narrow_weights() || !report.integer_share) return;
  if (*report.integer_share < policy::kLeastIntegerShare && report.speedup.value_or(1) < policy::kLeastSpeedup)
    report.warnings.emplace_back("Most multiply-adds still run in float, so expect little gain in speed.");
}

void warn_of_guard_cost(QuantizeReport& report, std::span<const JudgedPart> parts_before, double share_before) {
  const double moved = share_before - report.integer_share.value_or(share_before);
  if (moved < policy::kNotableShareMoved || parts_before.empty()) return;
  const JudgedPart& worst = *nearest_to_its_bar(parts_before);
  if (!(worst.sqnr_db >= policy::kLeastDb)) return;
  report.warnings.push_back(
      text("The guard moved {:.0f}% of the multiply-adds to float. Before that, output {} kept {:.1f} dB. If that is "
           "enough, a lower --min-sqnr gives a faster model.",
           100 * moved, label_of(worst), worst.sqnr_db));
}

void warn_of_convolutions(QuantizeReport& report, const FloatModel& source) {
  // Without data the sizes are unknown. A convolution, or a layer on sequences, is taken to serve this many positions.
  constexpr double kPositions = 100, kNotableShare = 0.25;
  double convolving = 0, total = 0;
  for (const qdq::Layer& layer : qdq::find_layers(source.model.graph())) {
    const double work = static_cast<double>(layer.weight().size()) * (layer.input().rank() == 2 ? 1 : kPositions);
    total += work;
    convolving += layer.is_matrix() ? 0 : work;
  }
  if (convolving > kNotableShare * total)
    report.warnings.emplace_back(
        "Convolutions got 8-bit weights only, which saves no time. Static mode, with --data, would do better.");
}

void warn_of_form(QuantizeReport& report, const ir::Model& model, const Settings& settings) {
  const ir::Graph& graph = model.graph();
  if (settings.target != Target::onnxruntime) warn_of_findings(report, model, settings);
  std::vector<std::string>& warnings = report.warnings;
  if (report.quantized_products + report.quantized_tables == 0)
    warnings.emplace_back("No weight could be quantized, so the model is no smaller or faster.");
  for (const ir::Values* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const ir::Value* port : *ports) {
      if (!settings.integer_io || !is_floating(port->type.element)) continue;
      warnings.push_back(text("\"{}\" stays {}: only float32 data becomes an integer input or output.", port->name(),
                              port->type.element));
    }
  }
  if (settings.max_opset < io::kOldestWorkingOpset && settings.max_opset)
    warnings.emplace_back("Below opset 13 a weight has one scale for all its channels, which costs accuracy.");
  if (!settings.pair_rule)
    warnings.emplace_back("Without the pair rule, the model gives wrong results on x86 CPUs that lack VNNI.");
  if (!settings.runtime().takes_activations(settings.activation_type()) ||
      (is_floating(settings.activation_type()) && settings.runtime().integer_ops))
    warnings.push_back(text("{} computes in float around {} activations, which is slow.", settings.runtime().title,
                            settings.activation_type()));
  if (settings.target == Target::onnxruntime && settings.activations == ElementType::int8 &&
      settings.format != Format::qoperator)
    warnings.emplace_back(
        "On x86, ONNX Runtime leaves the nodes around an int8 activation with several readers in float.");
}

}  // namespace qfuse::pipeline
