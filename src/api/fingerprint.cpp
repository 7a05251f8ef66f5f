#include <cstring>

#include "api/plan_access.h"
#include "core/memory.h"
#include "core/noise.h"
#include "qdq/stored_once.h"

namespace qfuse {

std::string fingerprint_of(const ir::Model& model) {
  std::uint64_t hash = 0;
  const auto add = [&](const void* bytes, std::size_t size) {
    for (std::size_t offset = 0; offset < size; offset += sizeof(hash)) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(bytes) + offset, std::min(sizeof(word), size - offset));
      hash = scrambled(hash, word);
    }
  };
  ir::for_each_node(model.graph(), [&](const ir::Node& node) { add(node.op().data(), node.op().size()); });
  for (const ir::Value* value : qdq::constants_in(model.graph())) {
    add(value->constant()->bytes(), value->constant()->byte_size());
    release_pages(*value->constant());
  }
  return text("{:016x}", hash);
}

}  // namespace qfuse
