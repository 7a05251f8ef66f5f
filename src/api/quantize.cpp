// The main job: tidy, place, observe, plan, insert, verify, export.
#include "qfuse/quantize.h"

#include <climits>

#include "api/model_access.h"
#include "api/options.h"
#include "api/output_errors.h"
#include "api/samples.h"
#include "api/steps.h"
#include "calibrate/calibrator.h"
#include "calibrate/ranges.h"
#include "core/element_type.h"
#include "graph/half_precision.h"
#include "io/onnx_file.h"
#include "qdq/export.h"
#include "qdq/import.h"
#include "runtime/fold_constants.h"

namespace qfuse {
namespace {

/// Below this, a model's predictions usually change enough to notice.
constexpr double kWarningSqnrDb = 20;

/// Rounding errors average out in the next layer. Clipping errors all point one way, and hit the rare large values
/// that a detector lives on, so the automatic method counts them several times.
constexpr double kClippingWeight = 4;

/// The first few samples with the float model's outputs, kept because the data can be read only once.
class CheckSet {
 public:
  struct Case {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  void offer(Case sample) {
    constexpr std::size_t kMostSamples = 16, kMostBytes = std::size_t{64} << 20;
    if (cases_.size() == kMostSamples || bytes_ >= kMostBytes) return;
    // A source may fill the same buffer again for its next sample.
    for (Tensor& input : sample.inputs) input = input.clone();
    for (const auto* tensors : {&sample.inputs, &sample.outputs}) {
      for (const Tensor& tensor : *tensors) bytes_ += tensor.byte_size();
    }
    cases_.push_back(std::move(sample));
  }

  const std::vector<Case>& cases() const { return cases_; }

 private:
  std::vector<Case> cases_;
  std::size_t bytes_ = 0;
};

Range select_range(const calibrate::Statistics& statistics, const QuantizeOptions& options) {
  const Scheme scheme{options.activations, options.symmetric};
  switch (options.method) {
    case Method::minmax: return statistics.bounds();
    case Method::mse: return least_error_range(statistics, scheme);
    case Method::entropy: return entropy_range(statistics, scheme);
    case Method::percentile: return percentile_range(statistics, options.percentile);
    case Method::automatic: break;
  }
  return least_error_range(statistics, scheme, kClippingWeight);
}

class Pipeline {
 public:
  Pipeline(const Model& source, const QuantizeOptions& options)
      : source_(source), options_(options), model_(ModelAccess::ir(source).clone()) {}

  QuantizeResult run(DataSource& data) && {
    report_.float_bytes = io::saved_size(model_);
    on_model([&] { prepare(); });
    calibrate_and_insert(data);
    on_model([&] {
      measure();
      export_format();
    });
    report_.quantized_bytes = io::saved_size(older_form_ ? *older_form_ : model_);
    report_.opset = static_cast<int>(target_opset());
    add_warnings();
    return {ModelAccess::wrap(std::move(model_), ModelAccess::name(source_) + ", quantized", std::move(older_form_)),
            std::move(report_)};
  }

 private:
  /// For steps whose errors are the model's, and not the data's.
  void on_model(FunctionRef<void()> step) const {
    try {
      step();
    } catch (...) {
      rethrow_in(ModelAccess::name(source_));
    }
  }

  bool per_channel() const { return options_.max_opset.value_or(io::kOldestWorkingOpset) >= io::kOldestWorkingOpset; }
  std::int64_t target_opset() const {
    return std::min<std::int64_t>(model_.opset(), options_.max_opset.value_or(INT_MAX));
  }

  void prepare() {
    half_type_ = ir::stored_half_type(model_);
    runtime::tidy(model_);
    ir::widen_to_float32(model_);
    io::widen_declarations(model_);
    tidy_with_types(model_);
    qdq::merge_quantizers(model_);
    // Finds an op that the older opset lacks now, and not after the calibration.
    if (target_opset() < model_.opset()) io::lower_opset(model_, target_opset());
    placement_ = qdq::place_quantizers(model_.graph(), options_.integer_io);
  }

  void settle_placement(const std::set<std::string>& unreached) {
    const auto is_unreached = [&](const ir::Graph& graph) {
      return !graph.outputs().empty() && unreached.contains(graph.outputs()[0]->name());
    };
    placement_.leave_in_float(is_unreached, model_.graph(), "no sample reached its subgraph");
    report_.quantized_products = placement_.products.size();
    for (const auto& [node, reason] : placement_.float_nodes)
      report_.float_nodes.push_back({node->display_name(), node->op(), reason});
  }

  /// A fused op has one type on both sides, so the quantizers that the model has already decide.
  ElementType activation_type() {
    const auto kept = std::ranges::find_if(placement_.groups,
                                           [](const qdq::ParamGroup& group) { return group.existing.has_value(); });
    const ElementType type =
        kept != placement_.groups.end() && kept->existing ? kept->existing->type : options_.activations;
    if (type != options_.activations)
      report_.warnings.push_back(text("Activations are {}, like those that the model had quantized already.", type));
    return type;
  }

  void calibrate_and_insert(DataSource& data) {
    const std::vector<std::string> observed = placement_.observed_values();
    std::unique_ptr<calibrate::Calibrator> calibrator;
    on_model([&] {
      calibrator = std::make_unique<calibrate::Calibrator>(
          executable(model_), runtime::ExecutorOptions{options_.run.isa, options_.run.threads, observed});
    });
    report_.samples = for_each_sample(data, "Calibrating", options_.progress, [&](const Sample& sample) {
      const std::vector<Tensor> inputs = fit_sample(model_.graph(), sample);
      checks_.offer({inputs, calibrator->observe(inputs)});
    });
    const std::vector<calibrate::Statistics> statistics = calibrator->statistics();
    settle_placement(calibrator->unreached_subgraphs());
    calibrator.reset();

    const auto tainted = std::ranges::find_if(statistics, [](const auto& each) { return each.non_finite() > 0; });
    if (tainted != statistics.end()) {
      report_.warnings.push_back(
          text("\"{}\" held NaN or infinity during calibration. Ranges leave those out, and a quantized "
               "tensor turns them into finite values.",
               observed[tainted - statistics.begin()]));
    }
    const calibrate::PlanOptions plan_options{
        .activations = {activation_type(), options_.symmetric},
        .reduce_range = options_.reduce_range,
        .weights = {options_.weights, per_channel()},
        .select_range = [&](const auto& each) { return select_range(each, options_); }};
    qdq::insert_qdq(model_, placement_, choose_plan(placement_, statistics, plan_options));
  }

  void measure() {
    runtime::Executor executor(executable(model_), {options_.run.isa, options_.run.threads});
    OutputErrors errors(model_.graph());
    runtime::Work work;
    for (const CheckSet::Case& check : checks_.cases()) {
      errors.add(name_outputs(model_.graph(), check.outputs), name_outputs(model_.graph(), executor.run(check.inputs)));
      work.integer += executor.resources().work.integer;
      work.floating += executor.resources().work.floating;
      ++report_.measured_samples;
      if (options_.progress) options_.progress("Checking", report_.measured_samples, checks_.cases().size());
    }
    report_.outputs = errors.results();
    report_.integer_share = static_cast<double>(work.integer) /
                            static_cast<double>(std::max<std::int64_t>(work.integer + work.floating, 1));
  }

  void export_format() {
    if (options_.integer_io) {
      for (const auto& [name, is_input, params] : qdq::expose_integer_ports(model_)) {
        report_.integer_ports.push_back({name, is_input, params.type, params.scale(), params.zero_point()});
      }
    }
    apply_format(model_, options_.format, target_opset());
    if (half_type_) ir::narrow_constants(model_, *half_type_);
    if (target_opset() < model_.opset()) older_form_ = io::lower_opset(model_, target_opset());
  }

  void add_warnings() {
    std::vector<std::string>& warnings = report_.warnings;
    if (report_.quantized_products == 0)
      warnings.emplace_back("No weight could be quantized, so the model is no smaller or faster.");
    for (const OutputError& output : report_.outputs) {
      if (output.skipped_samples > 0) {
        warnings.push_back(text("Output \"{}\" changed its shape in {} of {} samples, whose error is not measured.",
                                output.name, output.skipped_samples, report_.measured_samples));
      }
      if (!(output.sqnr_db < kWarningSqnrDb)) continue;
      warnings.push_back(
          text("Output \"{}\" keeps only {:.1f} dB, under {} dB. Check the model's accuracy before you use it.",
               output.name, output.sqnr_db, kWarningSqnrDb));
    }
    if (report_.quantized_products > 0 && report_.integer_share < 0.5) {
      warnings.emplace_back("Most multiply-adds still run in float, so expect little gain in speed.");
    }
    for (const ir::Values* ports : {&model_.graph().inputs(), &model_.graph().outputs()}) {
      for (const ir::Value* port : *ports) {
        if (!options_.integer_io || !is_floating(port->type.element)) continue;
        warnings.push_back(text("\"{}\" stays {}: only float32 data becomes an 8-bit input or output.", port->name(),
                                port->type.element));
      }
    }
    if (!per_channel())
      warnings.emplace_back("Below opset 13 a weight has one scale for all its channels, which costs accuracy.");
    if (options_.activations == ElementType::int8 && options_.format != Format::qoperator) {
      warnings.emplace_back(
          "On x86, ONNX Runtime leaves the nodes around an int8 activation with several readers in float.");
    }
  }

  const Model& source_;
  const QuantizeOptions& options_;
  ir::Model model_;
  std::optional<ir::Model> older_form_;
  std::optional<ElementType> half_type_;
  qdq::Placement placement_;
  CheckSet checks_;
  QuantizeReport report_;
};

}  // namespace

QuantizeResult quantize(const Model& model, DataSource& data, const QuantizeOptions& options) {
  check(options);
  return Pipeline(model, options).run(data);
}

}  // namespace qfuse
