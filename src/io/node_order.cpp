#include <queue>
#include <set>

#include "io/proto.h"

namespace qfuse::io {
namespace {

/// Calls `visit` with every name that the node reads, those that its subgraphs take from outside included.
void for_each_read(const onnx::NodeProto& node, FunctionRef<void(const std::string&)> visit) {
  std::ranges::for_each(node.input(), visit);
  for (const auto& attribute : node.attribute()) {
    std::set<std::string_view> local;
    for (const auto& input : attribute.g().input()) local.insert(input.name());
    for (const auto& initializer : attribute.g().initializer()) local.insert(initializer.name());
    for (const auto& inner : attribute.g().node()) local.insert(inner.output().begin(), inner.output().end());
    const auto visit_outer = [&](const std::string& name) {
      if (!local.contains(name)) visit(name);
    };
    for (const auto& inner : attribute.g().node()) for_each_read(inner, visit_outer);
    for (const auto& output : attribute.g().output()) visit_outer(output.name());
  }
}

}  // namespace

std::vector<int> topological_order(const onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).output()) producers.emplace(name, i);
  }
  producers.erase("");
  std::vector<std::vector<int>> readers(graph.node_size());
  std::vector<int> waiting_for(graph.node_size()), order;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for_each_read(graph.node(i), [&](const std::string& name) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) return;
      readers[producer->second].push_back(i);
      ++waiting_for[i];
    });
    if (waiting_for[i] == 0) ready.push(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting_for[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting_for[i] > 0) fail_input("{}: it depends on a cycle", label_of(graph.node(i)));
  }
  return order;
}

std::string label_of(const onnx::NodeProto& node) {
  return text("{} \"{}\"", node.op_type(),
              node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name());
}

}  // namespace qfuse::io
