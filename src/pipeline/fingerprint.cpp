#include <cstring>

#include "core/memory.h"
#include "core/noise.h"
#include "pipeline/float_model.h"
#include "qdq/stored_once.h"

namespace qfuse::pipeline {

std::string fingerprint_of(const ir::Model& model) {
  // No word's term waits for the one before, so this runs about as fast as memory.
  std::uint64_t hash = 0, position = 0;
  const auto add = [&](const void* start, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(start);
    std::uint64_t word = 0;
    for (; size >= sizeof(word); size -= sizeof(word), bytes += sizeof(word)) {
      std::memcpy(&word, bytes, sizeof(word));
      hash += scrambled(++position, word);
    }
    if (size == 0) return;
    word = 0;
    std::memcpy(&word, bytes, size);
    hash += scrambled(++position, word);
  };
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { add(node.op().data(), node.op().size()); });
  for (const ir::Value* value : qdq::constants_in(model.graph())) {
    add(value->constant()->bytes(), value->constant()->byte_size());
    release_pages(*value->constant());
  }
  return text("{:016x}", hash);
}

}  // namespace qfuse::pipeline
