// A plan as JSON. What people edit comes first, and the arrays last; docs/control.md has the format.
#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "io/files.h"
#include "options/json_fields.h"
#include "options/table.h"
#include "pipeline/plan_access.h"
#include "pipeline/plan_tensors.h"

namespace qfuse {
namespace {

using Contents = PlanAccess::Contents;
using options::activation_types, options::Fields, options::Json, options::named, options::weight_types;
using pipeline::PlanTensorReader, pipeline::PlanTensorWriter, pipeline::read_shape;
using enum ElementType;

constexpr int kPlanVersion = 1;

/// From this size on, the weights go to a side file.
constexpr std::size_t kLargePlanBytes = std::size_t{32} << 20;

std::vector<float> read_scales(const Fields& fields, const PlanTensorReader& read_tensor) {
  std::vector<float> scales = to_vector<float>(read_tensor(fields, "scales", named({float32})));
  if (scales.empty() || std::ranges::min(scales) <= 0) fields.fail_value("scales", "positive values");
  return scales;
}

/// The options that a plan saves, by their place in it.
std::map<int, options::Option> saved_options(QuantizeOptions& settings) {
  std::map<int, options::Option> saved;
  for (const options::Option& option : options::table_of(settings)) {
    if (option.plan_place > 0) saved.emplace(option.plan_place, option);
  }
  return saved;
}

template <class Field>
Json setting_json(const Field& field) {
  if constexpr (std::is_pointer_v<Field>) {
    if (const std::optional value = *field) return *value;
  } else if constexpr (std::is_same_v<Field, options::Choice>) {
    const auto word = std::ranges::find(field.words, field.value, &options::Word::value);
    if (word != field.words.end()) return word->text;
  } else if constexpr (std::is_same_v<Field, options::InputShapes>) {
    return field.job->input_shapes;
  }
  return nullptr;
}

Json settings_json(QuantizeOptions settings) {
  Json json;
  for (const auto& [place, option] : saved_options(settings))
    json[option.key()] = std::visit([](const auto& field) { return setting_json(field); }, option.field);
  return json;
}

template <class Field>
void read_setting(const Fields& fields, const std::string& key, const Field& field) {
  if constexpr (std::is_pointer_v<Field>) {
    *field = fields.required<options::Bare<decltype(*field)>>(key);
  } else if constexpr (std::is_same_v<Field, options::Choice>) {
    if (const auto value = fields.choice<int>(key, field.words)) field.set(*value);
  } else if constexpr (std::is_same_v<Field, options::InputShapes>) {
    for (const auto& item : fields.object(key).items())
      field.job->input_shapes[item.key()] = read_shape(fields, key, item.value());
  }
}

pipeline::Settings read_settings(Json object) {
  if (object.value("mode", Json()) == "auto") object.erase("mode");  // only plans have a word for the default mode
  QuantizeOptions settings;
  const auto saved = saved_options(settings);
  std::vector<std::string> keys;
  keys.reserve(saved.size());
  for (const auto& [place, option] : saved) keys.push_back(option.key());
  const Fields fields(object, "settings", keys);
  for (const auto& [place, option] : saved) {
    const std::string key = option.key();
    if (option.plan_needs_it || fields.find(key))
      std::visit([&](const auto& field) { read_setting(fields, key, field); }, option.field);
  }
  return {settings, true};
}

Json nodes_json(const pipeline::Recipe& recipe) {
  qdq::Choices choices = recipe.choices;
  for (const auto& [name, weights] : recipe.weights) choices.try_emplace(name);
  Json nodes = Json::object();
  for (const auto& [name, choice] : choices) {
    Json& node = nodes[name] = {{"treatment", name_of(choice.treatment)}};
    if (choice.weights) node["weights"] = name_of(*choice.weights);
    if (choice.activations) node["activations"] = name_of(*choice.activations);
    if (choice.used_bits > 0) node["bits"] = choice.used_bits;
    for (const auto& [channels, format] : choice.parts)
      node["parts"].push_back(
          {{"channels", channels}, {"bits", format.code_bits()}, {"block_size", format.block_size}});
    if (choice.halved) node["halved"] = true;
    if (!choice.reason.empty()) node["reason"] = choice.reason;
  }
  return nodes;
}

int read_bits(const Fields& fields) {
  const int bits = fields.required<int>("bits");
  if (bits < formats::kFewestBits || bits > 8) fields.fail_value("bits", text("{} to 8", formats::kFewestBits));
  return bits;
}

formats::BlockFormat read_compact_format(const Fields& fields) {
  const int block_size = fields.required<int>("block_size");
  if (!formats::is_packable_block_size(block_size)) fields.fail_value("block_size", "16, 32, 64, 128 or 256");
  return formats::BlockFormat::compact(read_bits(fields), block_size);
}

std::vector<formats::BlockPart> read_parts(const Fields& node, const std::string& name) {
  std::vector<formats::BlockPart> parts;
  for (const Json& item : node.array("parts")) {
    const Fields fields(item, text("a part of \"{}\"", name), {"channels", "bits", "block_size"});
    if (parts.emplace_back(fields.required<int>("channels"), read_compact_format(fields)).channels < 1)
      fields.fail_value("channels", "1 or more");
  }
  return parts;
}

qdq::NodeChoice read_node(const Json& object, const std::string& name) {
  const Fields fields(object, text("node \"{}\"", name),
                      {"treatment", "weights", "activations", "halved", "reason", "bits", "parts"});
  const Treatment treatment = fields.choice<Treatment>("treatment", options::treatments()).value_or(Treatment::integer);
  return {treatment,
          fields.choice("weights", weight_types()),
          fields.optional<std::string>("reason").value_or(treatment == Treatment::integer ? "" : "the plan says so"),
          false,
          fields.choice("activations", activation_types()),
          fields.optional<bool>("halved").value_or(false),
          fields.find("bits") ? read_bits(fields) : 0,
          read_parts(fields, name)};
}

Json activations_json(const Contents& plan) {
  Json activations = Json::object();
  for (const auto& [name, params] : plan.recipe.activations) {
    Json& entry = activations[name] = {
        {"type", name_of(params.type)}, {"scale", params.scale()}, {"zero_point", params.zero_point()}};
    if (plan.sharers.contains(name)) entry["shared_with"] = plan.sharers.at(name);
  }
  return activations;
}

void read_activation(const Json& object, const std::string& name, Contents& plan) {
  const Fields fields(object, text("activation \"{}\"", name), {"type", "scale", "zero_point", "shared_with"});
  const QuantParams params{fields.choice("type", activation_types()).value_or(uint8),
                           {fields.required<float>("scale")},
                           {fields.required<int>("zero_point")}};
  const IntegerRange limits = limits_of(params.type);
  if (!(params.scale() >= kSmallestScale && std::isfinite(params.scale())))
    fields.fail_value("scale", "a positive number");
  if (params.zero_point() < limits.min || params.zero_point() > limits.max)
    fields.fail_value("zero_point", text("{} to {}", limits.min, limits.max));
  plan.recipe.activations[name] = params;
  if (auto sharers = fields.optional<std::vector<std::string>>("shared_with")) plan.sharers[name] = *std::move(sharers);
}

Json scaled_json(const calibrate::ScaledValue& value, PlanTensorWriter& tensor_json) {
  return {{"tensor", value.name},
          {"trailing_axes", value.trailing_axes},
          {"native", value.native},
          {"new_node", value.needs_new_node},
          {"takers", value.absorbers},
          {"scales", tensor_json(vector_tensor(value.scales))},
          {"shifts", value.shifts.empty() ? Json() : tensor_json(vector_tensor(value.shifts))}};
}

calibrate::ScaledValue read_scaled(const Json& object, const PlanTensorReader& read_tensor) {
  const Fields fields(object, "equalization",
                      {"tensor", "trailing_axes", "native", "new_node", "takers", "scales", "shifts"});
  calibrate::ScaledValue value{.name = fields.required<std::string>("tensor"),
                               .trailing_axes = fields.required<std::uint8_t>("trailing_axes"),
                               .scales = read_scales(fields, read_tensor),
                               .native = fields.required<bool>("native"),
                               .needs_new_node = fields.required<bool>("new_node"),
                               .absorbers = fields.required<std::set<std::string>>("takers")};
  if (fields.find("shifts")) value.shifts = to_vector<float>(read_tensor(fields, "shifts", named({float32})));
  if (!value.shifts.empty() && value.shifts.size() != value.scales.size())
    fields.fail_value("shifts", "one for each scale");
  return value;
}

Json blocks_json(const formats::BlockedWeight& blocks, PlanTensorWriter& tensor_json) {
  Json json{{"bits", blocks.format().code_bits()},
            {"block_size", blocks.format().block_size},
            {"depth", blocks.depth()},
            {"integers", tensor_json(blocks.codes())},
            {"scales", tensor_json(blocks.scales())}};
  if (blocks.zero_points()) json["zero_points"] = tensor_json(*blocks.zero_points());
  return json;
}

std::size_t bytes_of(const qdq::LayerPlan& plan) {
  if (const auto* blocks = std::get_if<formats::BlockedWeight>(&plan.weight)) return blocks->codes().byte_size();
  if (const auto* plain = std::get_if<qdq::QuantizedConstant>(&plan.weight)) return plain->integers.byte_size();
  std::size_t bytes = 0;
  for (const formats::BlockedWeight& part : std::get<formats::PartedWeight>(plan.weight))
    bytes += part.codes().byte_size();
  return bytes;
}

Json weight_json(const qdq::LayerPlan& plan, PlanTensorWriter& tensor_json) {
  Json json;
  if (const auto* blocks = std::get_if<formats::BlockedWeight>(&plan.weight)) {
    json = blocks_json(*blocks, tensor_json);
  } else if (const auto* parts = std::get_if<formats::PartedWeight>(&plan.weight)) {
    for (const formats::BlockedWeight& part : *parts) json["parts"].push_back(blocks_json(part, tensor_json));
  } else {
    const auto& [integers, params] = std::get<qdq::QuantizedConstant>(plan.weight);
    json = {{"axis", params.axis},
            {"integers", tensor_json(integers)},
            {"scales", tensor_json(vector_tensor(params.scales))},
            {"zero_points", tensor_json(vector_tensor(params.zero_points))}};
  }
  if (plan.bias) json["bias"] = tensor_json(*plan.bias);
  return json;
}

formats::BlockedWeight read_blocks(const Fields& fields, formats::BlockFormat format,
                                   const PlanTensorReader& read_tensor) {
  const Tensor codes = read_tensor(fields, "integers", named({uint8})),
               scales = read_tensor(fields, "scales", named({float32}));
  const Tensor zero_points = fields.find("zero_points") ? read_tensor(fields, "zero_points", named({uint8})) : Tensor();
  const auto blocks =
      formats::BlockedWeight::adopt(codes.rank() > 0 ? codes.shape()[0] : 0, fields.required<int>("depth"), format,
                                    codes, scales, fields.find("zero_points") ? &zero_points : nullptr);
  if (!blocks) fields.fail_value("block_size", "a size that fits the arrays");
  return *blocks;
}

qdq::LayerPlan read_weight(const Json& object, const std::string& name, const PlanTensorReader& read_tensor) {
  const Fields fields(object, text("weight of \"{}\"", name),
                      {"axis", "bits", "block_size", "depth", "integers", "scales", "zero_points", "bias", "parts"});
  qdq::LayerPlan plan;
  if (fields.find("bias")) plan.bias = read_tensor(fields, "bias", named({float32}));
  if (fields.find("block_size")) {
    plan.weight = read_blocks(fields, {fields.required<int>("bits"), fields.required<int>("block_size")}, read_tensor);
    return plan;
  }
  if (fields.find("parts")) {
    auto& parts = plan.weight.emplace<formats::PartedWeight>();
    for (const Json& item : fields.array("parts")) {
      const Fields part(item, text("a part of the weight of \"{}\"", name),
                        {"bits", "block_size", "depth", "integers", "scales", "zero_points"});
      parts.push_back(read_blocks(part, read_compact_format(part), read_tensor));
    }
    return plan;
  }
  const Tensor integers = read_tensor(fields, "integers", weight_types());
  const QuantParams params{integers.type(), read_scales(fields, read_tensor),
                           to_vector<std::int32_t>(read_tensor(fields, "zero_points", named({int32}))),
                           fields.required<int>("axis")};
  if (params.zero_points.size() != params.scales.size()) fields.fail_value("zero_points", "one for each scale");
  const IntegerRange limits = limits_of(params.type);
  if (std::ranges::min(params.zero_points) < limits.min || std::ranges::max(params.zero_points) > limits.max)
    fields.fail_value("zero_points", text("{} to {}", limits.min, limits.max));
  plan.weight = qdq::QuantizedConstant{integers, params};
  return plan;
}

Contents read_plan(const Json& document, const std::filesystem::path& path) {
  const Fields top(document, "",
                   {"version", "model", "settings", "nodes", "activations", "equalization", "weights", "quick_forms",
                    "rotations", "side_file"});
  top.expect_version(kPlanVersion);
  const PlanTensorReader read_tensor(path, top.optional<std::string>("side_file"));
  Contents plan{path.string(), top.required<std::string>("model"), read_settings(top.object("settings"))};
  plan.recipe.quick_forms = top.optional<bool>("quick_forms").value_or(false);
  const Json rotations = top.find("rotations") ? top.object("rotations") : Json::object();
  for (const auto& item : rotations.items()) {
    if (!item.value().is_number_integer()) top.fail_value("rotations", "whole numbers");
    plan.recipe.rotations[item.key()] = item.value().get<std::int64_t>();
  }
  for (const auto& item : top.object("nodes").items())
    plan.recipe.choices[item.key()] = read_node(item.value(), item.key());
  for (const auto& item : top.object("activations").items()) read_activation(item.value(), item.key(), plan);
  for (const Json& item : top.array("equalization")) plan.recipe.equalization.push_back(read_scaled(item, read_tensor));
  for (const auto& item : top.object("weights").items())
    plan.recipe.weights.emplace(item.key(), read_weight(item.value(), item.key(), read_tensor));
  return plan;
}

}  // namespace

Plan Plan::load(const std::filesystem::path& path) {
  try {
    return PlanAccess::wrap(read_plan(options::read_json(path), path));
  } catch (...) {
    rethrow_in(path.string());
  }
}

void Plan::save(const std::filesystem::path& path) const {
  const pipeline::Recipe& recipe = contents_->recipe;
  std::size_t bytes = 0;
  for (const auto& [name, plan] : recipe.weights) bytes += bytes_of(plan);
  const bool is_large = bytes >= kLargePlanBytes;
  PlanTensorWriter tensor_json(is_large);
  Json json{{"version", kPlanVersion},         {"side_file", nullptr},
            {"model", contents_->fingerprint}, {"settings", settings_json(contents_->settings)},
            {"nodes", nodes_json(recipe)},     {"activations", activations_json(*contents_)},
            {"equalization", Json::array()},   {"weights", Json::object()}};
  if (recipe.quick_forms) json["quick_forms"] = true;
  if (!recipe.rotations.empty()) json["rotations"] = recipe.rotations;
  for (const calibrate::ScaledValue& value : recipe.equalization)
    json["equalization"].push_back(scaled_json(value, tensor_json));
  for (const auto& [name, plan] : recipe.weights) json["weights"][name] = weight_json(plan, tensor_json);
  io::OutputFile file(path);
  const std::optional<std::filesystem::path> outdated = pipeline::own_side_file(file.path());
  const std::string side_file = is_large ? tensor_json.write_side_file(file.path()) : "";
  json["side_file"] = side_file;
  if (!is_large) json.erase("side_file");
  if (!contents_->settings.max_size) json["settings"].erase("max_size");
  std::string content;
  try {
    content = json.dump(2) + '\n';
  } catch (const Json::type_error&) {
    fail_unsupported("{}: a name in the model is not UTF-8, so JSON cannot hold it", path.string());
  }
  file.write(content);
  file.commit();
  std::error_code ignored;
  if (outdated && outdated->filename() != side_file) std::filesystem::remove(*outdated, ignored);
}

}  // namespace qfuse
