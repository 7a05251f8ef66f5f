#include "provider/provider.h"

#include "provider/compiled_part.h"
#include "provider/graph_reader.h"
#include "runtime/partition.h"

namespace qfuse::provider {
namespace {

/// The host puts it before each option that is given for this provider.
constexpr std::string_view kOptionPrefix = "ep.qfuseexecutionprovider.";

/// The host offers a node's subgraphs before the node. A branch that the executor can run whole waits for its If, so
/// that the two run as one step.
bool waits_for_its_node(Ort::ConstGraph graph, std::span<const std::vector<const ir::Node*>> parts,
                        const ir::Model& model) {
  const Ort::ConstNode parent = graph.GetParentNode();
  if (!parent || parent.GetOperatorType() != "If" || parts.size() != 1 ||
      parts[0].size() != model.graph().nodes().size())
    return false;
  return std::ranges::all_of(parent.GetSubgraphs(), [](const Ort::AttrNameSubgraph& branch) {
    const ir::Model each = read_graph(branch.sub_graph, Constants::borrowed);
    return std::ranges::all_of(each.graph().nodes(),
                               [&](const ir::Node& node) { return runtime::runs_well(each, node); });
  });
}

}  // namespace

Provider::Provider(const OrtSessionOptions& options) : OrtEp{} {
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(&options, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (!key.starts_with(kOptionPrefix)) continue;
    if (key.substr(kOptionPrefix.size()) != "isa")
      fail_input("{} has no option \"{}\"; expected isa", kProviderName, key.substr(kOptionPrefix.size()));
    isa_ = kernels::find_isa(value).name;
  }
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept -> const char* { return kProviderName; };
  GetCapability = [](OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** parts, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->compile(parts, fused, count, compiled); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, std::size_t count) noexcept {
    for (OrtNodeComputeInfo* part : std::span(compiled, count)) delete static_cast<CompiledPart*>(part);
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  const ir::Model model = read_graph(graph, Constants::borrowed);
  std::unordered_map<const ir::Node*, Ort::ConstNode> sources;
  for (const ir::Node& node : model.graph().nodes()) sources.emplace(&node, nodes.at(sources.size()));
  // An earlier provider may have its own.
  const auto parts =
      runtime::partition(model, [&](const ir::Node& node) { return sources.at(&node).GetEpName().empty(); });
  if (waits_for_its_node(graph, parts, model)) return;
  for (const std::vector<const ir::Node*>& part : parts) {
    std::vector<const OrtNode*> members;
    members.reserve(part.size());
    for (const ir::Node* node : part) members.push_back(sources.at(node));
    const OrtNodeFusionOptions options{.ort_version_supported = kApiVersion, .drop_constant_initializers = true};
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, members.data(), members.size(), &options));
  }
}

void Provider::compile(const OrtGraph** parts, const OrtNode** fused, std::size_t count,
                       OrtNodeComputeInfo** compiled) const {
  std::vector<std::unique_ptr<CompiledPart>> all;
  all.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    all.push_back(std::make_unique<CompiledPart>(Ort::ConstGraph(parts[i]), Ort::ConstNode(fused[i]), isa_));
  for (std::size_t i = 0; i < count; ++i) compiled[i] = all[i].release();
}

}  // namespace qfuse::provider
