#include "pipeline/fingerprint.h"

#include <cstring>

#include "core/error.h"
#include "core/memory.h"
#include "core/noise.h"
#include "qdq/stored_once.h"

namespace qfuse::pipeline {
namespace {

/// No word's term waits for the one before, so this runs about as fast as memory.
class ModelHash {
 public:
  void add(std::span<const std::byte> bytes) {
    std::uint64_t word = 0;
    for (; bytes.size() >= sizeof(word); bytes = bytes.subspan(sizeof(word))) {
      std::memcpy(&word, bytes.data(), sizeof(word));
      hash_ += scrambled(++position_, word);
    }
    if (bytes.empty()) return;
    word = 0;
    std::memcpy(&word, bytes.data(), bytes.size());
    hash_ += scrambled(++position_, word);
  }

  void add(const std::string& letters) { add(std::as_bytes(std::span(letters))); }
  void add(const ir::Opaque& opaque) { add(opaque.bytes); }
  void add(const Tensor& tensor) { add(std::span(tensor.bytes(), tensor.byte_size())); }
  void add(std::int64_t number) { add(std::as_bytes(std::span(&number, 1))); }
  void add(float number) { add(std::as_bytes(std::span(&number, 1))); }

  template <class T>
  void add(const std::vector<T>& items) {
    for (const T& item : items) add(item);
  }

  std::string digits() const { return text("{:016x}", hash_); }

 private:
  std::uint64_t hash_ = 0, position_ = 0;
};

std::string hash_of_weights(const ir::Graph& graph) {
  ModelHash hash;
  ir::for_each_node(graph, [&](const ir::Node& node) { hash.add(node.op()); });
  for (const ir::Value* value : qdq::constants_in(graph)) {
    hash.add(*value->constant());
    release_pages(*value->constant());
  }
  return hash.digits();
}

/// Values count by the order in which they appear, so their names play no part.
std::string hash_of_structure(const ir::Graph& graph) {
  ModelHash hash;
  std::unordered_map<const ir::Value*, std::int64_t> numbers;
  const auto add_values = [&](const ir::Values& values) {
    for (const ir::Value* value : values) {
      hash.add(numbers.try_emplace(value, std::ssize(numbers)).first->second);
      if (value && value->constant()) hash.add(value->constant()->shape());
    }
  };
  add_values(graph.inputs());
  ir::for_each_node(graph, [&](const ir::Node& node) {
    add_values(node.inputs());
    add_values(node.outputs());
    for (const auto& [name, value] : node.spec().attributes) {
      hash.add(name);
      std::visit([&](const auto& each) { hash.add(each); }, value);
    }
  });
  add_values(graph.outputs());
  return hash.digits();
}

}  // namespace

std::string fingerprint_of(const ir::Model& model) {
  return hash_of_weights(model.graph()) + hash_of_structure(model.graph());
}

std::string as_in_first_release(std::string_view fingerprint) {
  constexpr std::size_t kFirstHash = 16;
  return std::string(fingerprint.substr(0, kFirstHash));
}

bool is_of_first_release(std::string_view fingerprint) { return fingerprint == as_in_first_release(fingerprint); }

bool are_of_one_model(std::string_view left, std::string_view right) {
  return left == right || left == as_in_first_release(right) || right == as_in_first_release(left);
}

}  // namespace qfuse::pipeline
