#include "folders/layout.h"

#include "core/element_type.h"
#include "data/decoder_past.h"
#include "folders/feed.h"
#include "io/model_access.h"
#include "ir/half_precision.h"
#include "qdq/describe.h"
#include "qdq/stored_once.h"

namespace qfuse::folders {
namespace {

/// The share of bytes also tells the formats that only other tools know.
bool is_quantized(const ir::Graph& graph) {
  std::size_t narrow = 0, floats = 0;
  for (const ir::Value* value : qdq::constants_in(graph)) {
    const Tensor& tensor = *value->constant();
    if (is_floating(tensor.type())) floats += tensor.byte_size();
    if (bits_of(tensor.type()) <= 8 && tensor.type() != ElementType::boolean) narrow += tensor.byte_size();
  }
  return narrow > floats || qdq::forms_in(graph) != std::vector<std::string>{"float"};
}

/// For a graph without a cache, whose ports a model that fills in blanks has too.
bool is_causal(const Json& config) {
  const std::string classes = config.value("architectures", Json()).dump();
  return classes.find("CausalLM") != std::string::npos || classes.find("LMHeadModel") != std::string::npos;
}

GraphRole role_of(const std::string& file, const Model& model, bool is_causal_model) {
  const ir::Graph& graph = ModelAccess::ir(model).graph();
  GraphRole role{.file = file,
                 .is_quantized = is_quantized(graph),
                 .is_half = ir::stored_half_type(ModelAccess::ir(model)).has_value(),
                 .outputs = model.output_names()};
  const std::vector<std::string> inputs = model.input_names();
  for (const ir::Value* input : data::inputs_without_past(graph)) {
    if (!is_derived(input->name()) && !is_past(input->name())) role.needs.push_back(input->name());
  }
  const auto takes = [&](const char* name) { return std::ranges::count(inputs, name) > 0; };
  role.continues = std::ranges::any_of(inputs, is_past);
  const bool holds_encoder_past = std::ranges::any_of(
      inputs, [](const std::string& name) { return is_past(name) && name.find(".encoder.") != std::string::npos; });
  role.reads_encoder = takes(kEncoderStates) || holds_encoder_past;
  const auto can_be_fed = [](const std::string& name) {
    return name == kTokens || name == kEncoderStates || name == kEncoderMask;
  };
  role.is_decoder = takes(kTokens) && role.gives(kLogits) && std::ranges::all_of(role.needs, can_be_fed) &&
                    (role.continues || role.reads_encoder || is_causal_model || !data::cache_outputs(graph).empty());
  role.starts = !holds_encoder_past || takes("use_cache_branch");
  return role;
}

}  // namespace

Layout::Layout(const Folder& folder) {
  const bool is_causal_model = is_causal(read_config(folder, "config.json"));
  for (const std::string& file : folder.graph_files())
    graphs_.push_back(role_of(file, folder.graph(file), is_causal_model));
  std::ranges::stable_sort(
      graphs_, {}, [](const GraphRole& role) { return std::tuple(role.is_quantized, role.is_half, role.file.size()); });
  const auto find = [&](auto is_wanted) -> const GraphRole* {
    const auto found = std::ranges::find_if(graphs_, [&](const GraphRole& role) {
      return role.is_quantized == graphs_[0].is_quantized && is_wanted(role);
    });
    return found == graphs_.end() ? nullptr : &*found;
  };
  const GraphRole *plain = find([](const GraphRole& role) { return role.is_decoder && !role.continues; }),
                  *merged =
                      find([](const GraphRole& role) { return role.is_decoder && role.starts && role.continues; });
  const GraphRole* starter = plain ? plain : merged;
  if (!starter) return;
  if (starter->reads_encoder) {
    encoder = find([](const GraphRole& role) { return !role.is_decoder && role.gives(kHiddenStates); });
    if (!encoder) return;
  }
  whole = starter;
  first = merged ? merged : plain;
  later = merged ? merged : find([](const GraphRole& role) { return role.is_decoder && role.continues; });
}

const Layout& layout_of(const Folder& folder) {
  LazyLayout& lazy = *FolderAccess::contents(folder).layout;
  const std::scoped_lock lock(lazy.mutex);
  if (!lazy.layout) lazy.layout = std::make_shared<Layout>(folder);
  return *lazy.layout;
}

}  // namespace qfuse::folders
