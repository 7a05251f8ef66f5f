#include "options/table.h"

#include <algorithm>

#include "core/error.h"
#include "qfuse/suggest.h"

namespace qfuse::options {

Table table_of(QuantizeOptions& job) {
  using By = NodeSelector::By;
  using enum Method;
  static constexpr char kForNumbers[] = "Advanced, for the numbers";
  const Words formats{{"qdq", Format::qdq}, {"qoperator", Format::qoperator}, {"fake-quant", Format::fake_quant}};
  const Words modes{{"static", Mode::calibrated}, {"dynamic", Mode::dynamic}, {"weights", Mode::weights}};
  const Words efforts{{"normal", Effort::normal}, {"fast", Effort::fast}, {"best", Effort::best}};
  const Words methods{
      {"auto", automatic}, {"minmax", minmax}, {"mse", mse}, {"entropy", entropy}, {"percentile", percentile}};
  return {
      {"format", Choice(&job.format, formats)},
      {"target", Choice(&job.target, named(kTargets)), "", "", "", 1},
      {"mode", Choice(&job.mode, modes), "", "Without data, dynamic", "", 5},
      {"effort", Choice(&job.effort, efforts)},
      {"weights", Choice(&job.weights, weight_types()), "", "", "", 6},
      {"max-size", &job.max_size, "MB", "The most accurate model that fits, with 2 to 8 bits for each weight", "", 13},
      {"min-sqnr", &job.min_sqnr, "DB", "Relax layers to keep this, or else exit with 3"},
      {"time-limit", &job.time_limit, "SECONDS", "Scale the effort, to end in about this time"},

      // Python's keywords have no order, so there a rule wins over those below it.
      {"exclude", Rule{&job, By::name, Treatment::excluded}, "NAME",
       "Leave a node in float. These options may be repeated, and * and ? are wildcards", kForNodes},
      {"exclude-op", Rule{&job, By::op, Treatment::excluded}, "OP", "The same, by op type", kForNodes},
      {"relax", Rule{&job, By::name, Treatment::relaxed}, "NAME", "Give a node float activations and quantized weights",
       kForNodes},
      {"relax-op", Rule{&job, By::op, Treatment::relaxed}, "OP", "The same, by op type", kForNodes},
      {"include", Rule{&job, By::name}, "NAME", "Quantize only such nodes", kForNodes},
      {"include-op", Rule{&job, By::op}, "OP", "The same, by op type", kForNodes},

      {"max-drop", &job.max_drop, "POINTS", "With labels: the top-1 accuracy that may be lost", kForGuard},
      {"min-integer", &job.min_integer, "SHARE", "Of the layers, what stays on integers. Default: 0", kForGuard},
      {"max-growth", &job.max_growth, "SHARE", "What int4 weights may grow by, as layers get 8 bits", kForGuard},

      {"method", Choice(&job.method, methods), "", "How activation ranges are chosen", kForNumbers},
      {"percentile", &job.percentile, "P", "For --method percentile. Default: 99.999", kForNumbers},
      {"activations", Choice(&job.activations, activation_types()), "", "For tensorrt, int8", kForNumbers, 2},
      {"symmetric", &job.symmetric, "", "Centre activation ranges on zero", kForNumbers},
      {"reduce-range", &job.reduce_range, "", "Keep activations within 0..127", kForNumbers, 10, true},
      {"per-tensor-weights", &job.per_tensor_weights, "", "One scale for a whole weight", kForNumbers, 7, true},
      {"seven-bit-weights", &job.seven_bit_weights, "", "Keep weights within -63..63", kForNumbers, 8, true},
      {"pair-rule", &job.pair_rule, "", "Only for CPUs with VNNI, and for Arm", kForNumbers, 3},
      {"block-size", &job.block_size, "N", "For --mode weights: inputs per scale. Default for int4: 32", kForNumbers,
       9},
      {"odd-bits", &job.odd_bits, "", "For --max-size and int4: only 2, 4 or 8 bits, which stay packed", kForNumbers},
      {"work-folder", &job.work_folder, "DIR", "Where they keep finished work. Default: OUTPUT.work", kForNumbers},
      {"opset", &job.max_opset, "N", "The newest opset that the result may use", kForNumbers, 12},
      {"integer-io", &job.integer_io, "", "Make the graph's inputs and outputs integers", kForNumbers, 11, true},
      {"input-shape", InputShapes{&job}, "NAME=1x3x...", "Fix an input's shape. It may be repeated", kForNumbers, 4},
  };
}

Table table_of(RunOptions& run) {
  return {{"threads", &run.threads, "N", "Default: one per core"},
          {"isa", &run.isa, "NAME",
           "auto, scalar, avx2, avx-vnni, avx512bw, avx512-vnni, neon, neon-dotprod or neon-i8mm", "Advanced"}};
}

void Rule::add(const std::string& word, bool may_pick_none) const {
  const bool is_pattern = by == NodeSelector::By::name && word.find_first_of("*?") != std::string::npos;
  const NodeSelector nodes{is_pattern ? NodeSelector::By::pattern : by, word, may_pick_none};
  treatment ? job->nodes.push_back({nodes, treatment}) : job->include.push_back(nodes);
}

std::string Option::flag() const {
  return (std::holds_alternative<bool*>(field) && *std::get<bool*>(field) ? "--no-" : "--") + name;
}

std::string Option::key() const {
  std::string result = std::holds_alternative<InputShapes>(field) || name.ends_with("-op") ? name + 's' : name;
  std::ranges::replace(result, '-', '_');
  return result;
}

Option find(const Table& table, const std::string& name) {
  std::vector<std::string> known;
  for (const Option& option : table) {
    if (known.emplace_back(option.name) == name) return option;
  }
  fail_input("unknown option \"{}\"{}", name, suggestion(name, known));
}

}  // namespace qfuse::options
