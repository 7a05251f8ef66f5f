#include "options/json_fields.h"
#include "qfuse/quantize.h"

namespace qfuse::options {
namespace {

constexpr int kConfigVersion = 1;

NodeSelector read_selector(const Fields& fields, const std::string& place) {
  std::vector<NodeSelector> found;
  for (const auto& [key, by] : {std::pair{"name", NodeSelector::By::name},
                                {"pattern", NodeSelector::By::pattern},
                                {"op", NodeSelector::By::op}}) {
    if (const auto value = fields.optional<std::string>(key)) found.push_back({by, *value});
  }
  if (found.size() != 1) fail_input(R"({}: expected one of "name", "pattern" and "op", found {})", place, found.size());
  return found[0];
}

void read_rules(const Json& document, QuantizeOptions& options) {
  const Fields top(document, "", {"version", "include", "nodes", "tensors"});
  top.expect_version(kConfigVersion);
  std::size_t index = 0;
  for (const Json& item : top.array("include")) {
    const std::string place = text("include[{}]", index++);
    options.include.push_back(read_selector({item, place, {"name", "pattern", "op"}}, place));
  }
  index = 0;
  for (const Json& item : top.array("nodes")) {
    const std::string place = text("nodes[{}]", index++);
    const Fields fields(item, place, {"name", "pattern", "op", "treatment", "weights", "activations"});
    const NodeRule rule{read_selector(fields, place), fields.choice<Treatment>("treatment", treatments()),
                        fields.choice("weights", weight_types()),
                        fields.choice("activations", named({ElementType::uint8, ElementType::uint16}))};
    if (!rule.treatment && !rule.weights && !rule.activations)
      fail_input(R"({}: expected "treatment", "weights" or "activations")", place);
    options.nodes.push_back(rule);
  }
  for (const auto& item : top.object("tensors").items()) {
    const Fields fields(item.value(), text("tensor \"{}\"", item.key()), {"min", "max"});
    options.tensors.push_back({item.key(), fields.required<float>("min"), fields.required<float>("max")});
  }
}

}  // namespace
}  // namespace qfuse::options

void qfuse::read_config(const std::filesystem::path& path, QuantizeOptions& options) {
  try {
    QuantizeOptions extended = options;
    options::read_rules(options::read_json(path), extended);
    options = std::move(extended);
  } catch (...) {
    rethrow_in(path.string());
  }
}
