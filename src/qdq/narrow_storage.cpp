#include "qdq/narrow_storage.h"

#include <numeric>

#include "core/convert.h"
#include "core/memory.h"
#include "core/shape.h"
#include "ir/queries.h"
#include "qdq/stored_once.h"

namespace qfuse::qdq {
namespace {

/// What a file takes for a node with short names, and for a tensor beside its elements.
constexpr double kNodeBytes = 44, kTensorBytes = 140, kPageBytes = 4096;
constexpr std::size_t kMostScales = 256;

double tensor_bytes(double elements) { return elements + kTensorBytes + (elements >= 0x1p20 ? kPageBytes : 0); }

/// Fields of `width` bits, of which only the low `used` ones are ever set.
struct Narrowing {
  int width, used;

  /// Bits of a stored part's fields that belong to a part that is not stored.
  struct Piece {
    int from, to;
    int shift;          // to the right
    std::uint8_t mask;  // after the shift
  };

  int parts() const { return width / std::gcd(width, used); }
  int stored_parts() const { return used / std::gcd(width, used); }

  std::uint8_t in_each_field(int bits) const { return static_cast<std::uint8_t>(width == 4 ? bits * 0x11 : bits); }
  std::uint8_t mask() const { return in_each_field((1 << used) - 1); }

  std::vector<Piece> pieces() const {
    std::vector<Piece> pieces;
    const int spare = width - used;
    for (int bit = 0, length = 0; bit < stored_parts() * spare; bit += length) {
      length = std::min(spare - bit % spare, used - bit % used);
      pieces.push_back({bit / spare, stored_parts() + bit / used, used + bit % spare - bit % used,
                        in_each_field(((1 << length) - 1) << bit % used)});
    }
    return pieces;
  }

  /// The first along which the parts are equal. The rank if there is none.
  std::size_t axis_in(const Shape& shape) const {
    return std::ranges::find_if(shape, [&](std::int64_t length) { return length % parts() == 0; }) - shape.begin();
  }

  /// With `more_nodes` to follow. Infinite where it cannot be done.
  double bytes(const Shape& shape, double more_nodes = 0) const {
    if (used == width || axis_in(shape) == shape.size()) return INFINITY;
    const double nodes = 3 * static_cast<double>(pieces().size()) + 2 * stored_parts() - parts() + 2 + more_nodes;
    return nodes * kNodeBytes + stored_parts() * tensor_bytes(static_cast<double>(element_count(shape)) / parts());
  }
};

constexpr double kNodesForSign = 3;

double plain_bytes(const Shape& shape) { return tensor_bytes(static_cast<double>(element_count(shape))); }

double numbered_bytes(double scales, double distinct) {
  return tensor_bytes(scales) + tensor_bytes(4 * distinct) + 3 * kNodeBytes;
}

/// The nodes that take one constant's place.
class Decoder {
 public:
  using Scalars = std::map<std::uint8_t, const ir::Value*>;

  Decoder(ir::Model& model, const ir::Value& value, Scalars& scalars)
      : model_(model), value_(value), scalars_(scalars) {}

  const ir::Value* constant(Tensor tensor) {
    return model_.add_constant("n", stored_like(*value_.constant(), std::move(tensor)));
  }

  const ir::Value* op(const char* op, ir::Values inputs, ir::Attributes attributes = {}) {
    ir::NodeSpec spec{op, std::move(inputs), {model_.add_value("n")}, std::move(attributes)};
    last_ = last_ ? &model_.insert_after(*last_, std::move(spec))
                  : &model_.insert_after_definition(value_, std::move(spec));
    return last_->output();
  }

  const ir::Value* cast(const ir::Value* value, ElementType type) {
    return op("Cast", {value}, {{"to", static_cast<std::int64_t>(type)}});
  }

  const ir::Value* unpacked(const Tensor& codes, Narrowing narrowing) {
    Shape shape = codes.shape();
    const std::size_t axis = narrowing.axis_in(shape);
    shape[axis] /= narrowing.parts();
    const std::int64_t run = element_count(shape, axis, shape.size()), runs = element_count(shape, 0, axis);
    const std::vector<Narrowing::Piece> pieces = narrowing.pieces();
    ir::Values stored, parts(narrowing.parts());
    for (int part = 0; part < narrowing.stored_parts(); ++part) {
      Tensor bytes(ElementType::uint8, shape);
      const auto add = [&](int source, std::uint8_t mask, int shift) {
        for (std::int64_t i = 0; i < runs; ++i) {
          const std::uint8_t* from = &codes.values<std::uint8_t>()[(i * narrowing.parts() + source) * run];
          std::uint8_t* to = &bytes.values<std::uint8_t>()[i * run];
          std::transform(from, from + run, to, to, [=](int code, int sum) { return sum | (code & mask) << shift; });
        }
      };
      add(part, narrowing.mask(), 0);
      for (const Narrowing::Piece& piece : pieces) {
        if (piece.from == part) add(piece.to, piece.mask, piece.shift);
      }
      parts[part] = op("BitwiseAnd", {stored.emplace_back(constant(bytes)), scalar(narrowing.mask())});
    }
    for (const auto& [from, to, shift, mask] : pieces) {
      const ir::Value* bits =
          op("BitShift", {stored[from], scalar(static_cast<std::uint8_t>(shift))}, {{"direction", "RIGHT"}});
      if (mask != 0xFF >> shift) bits = op("BitwiseAnd", {bits, scalar(mask)});
      parts[to] = parts[to] ? op("BitwiseOr", {parts[to], bits}) : bits;
    }
    return op("Concat", parts, {{"axis", static_cast<std::int64_t>(axis)}});
  }

  void finish(const ir::Value* result) { model_.redirect_uses(value_, *result); }

 private:
  const ir::Value* scalar(std::uint8_t number) {
    const ir::Value*& value = scalars_[number];
    if (!value) value = model_.add_constant("n", scalar_tensor(number));
    return value;
  }

  ir::Model& model_;
  const ir::Value& value_;
  Scalars& scalars_;
  const ir::Node* last_ = nullptr;
};

void narrow_codes(const Tensor& codes, Decoder decoder) {
  const auto bytes = codes.values<std::uint8_t>();
  const std::uint8_t set = std::reduce(bytes.begin(), bytes.end(), std::uint8_t{0}, std::bit_or());
  for (const Narrowing narrowing : {Narrowing{8, 5}, {8, 6}, {4, 3}, {8, 7}}) {
    if ((set & ~narrowing.mask()) == 0 && narrowing.bytes(codes.shape()) < plain_bytes(codes.shape()))
      return decoder.finish(decoder.unpacked(codes, narrowing));
  }
}

/// The cheapest for codes of that many bits or fewer. Empty if none pays.
std::optional<Narrowing> narrowing_for_signed(const Shape& shape, int used_bits) {
  std::optional<Narrowing> best;
  for (Narrowing each{8, used_bits}; each.used < 8; ++each.used) {
    if (each.bytes(shape, kNodesForSign) < (best ? best->bytes(shape, kNodesForSign) : plain_bytes(shape))) best = each;
  }
  return best;
}

void narrow_signed(const Tensor& weight, Decoder decoder) {
  const auto [low, high] = std::ranges::minmax(weight.values<std::int8_t>());
  const auto needed = static_cast<int>(std::bit_width(static_cast<unsigned>(std::max({~low, +high, 0}))) + 1);
  const std::optional<Narrowing> narrowing = narrowing_for_signed(weight.shape(), needed);
  if (!narrowing) return;
  const int offset = 1 << (narrowing->used - 1);
  Tensor codes(ElementType::uint8, weight.shape());
  std::ranges::transform(weight.values<std::int8_t>(), codes.values<std::uint8_t>().begin(),
                         [&](int code) { return code + offset; });
  // In float, since only recent runtimes subtract bytes.
  const ir::Value* raised = decoder.cast(decoder.unpacked(codes, *narrowing), ElementType::float32);
  const ir::Value* centred = decoder.op("Sub", {raised, decoder.constant(scalar_tensor(static_cast<float>(offset)))});
  decoder.finish(decoder.cast(centred, ElementType::int8));
}

void number_scales(const Tensor& scales, Decoder decoder) {
  std::unordered_map<float, std::uint8_t> numbers;
  std::vector<float> distinct;
  Tensor picks(ElementType::uint8, scales.shape());
  for (auto pick = picks.values<std::uint8_t>().begin(); const float scale : scales.values<float>()) {
    const auto [entry, is_new] = numbers.try_emplace(scale, distinct.size());
    if (is_new) distinct.push_back(scale);
    if (distinct.size() > kMostScales) return;
    *pick++ = entry->second;
  }
  const auto count = static_cast<double>(scales.size());
  if (numbered_bytes(count, static_cast<double>(distinct.size())) >= tensor_bytes(4 * count)) return;
  const ir::Value* indexes = decoder.cast(decoder.constant(picks), ElementType::int32);
  decoder.finish(decoder.op("Gather", {decoder.constant(vector_tensor(distinct)), indexes}));
}

}  // namespace

void store_narrowly(ir::Model& model) {
  Decoder::Scalars scalars;
  for (const ir::Value* value : constants_in(model.graph())) {
    const Tensor tensor = *value->constant();
    const bool is_packed = std::ranges::any_of(value->uses(), [](const ir::Use& use) {
      return ir::is_any_of(*use.node, {"MatMulNBits", "GatherBlockQuantized"}, ir::kMicrosoft) && use.index <= 3;
    });
    if (value->is_graph_output() || tensor.rank() < 2 || tensor.size() == 0) continue;
    const Decoder decoder(model, *value, scalars);
    if (is_packed && tensor.type() == ElementType::uint8) narrow_codes(tensor, decoder);
    if (is_packed && tensor.type() == ElementType::float32) number_scales(tensor, decoder);
    if (tensor.type() == ElementType::int8) narrow_signed(tensor, decoder);
    release_pages(tensor);
  }
  // With its optimizations off, ONNX Runtime gives zeros for constant codes whose scales are not constant.
  for (const ir::Node* node : ir::all_nodes(model.graph())) {
    if (!node->is("MatMulNBits", ir::kMicrosoft) || !node->constant_input(1)) continue;
    if (node->constant_input(2) && (!node->input(3) || node->constant_input(3))) continue;
    Decoder decoder(model, *node->input(1), scalars);
    model.set_input(*node, 1, decoder.op("Identity", {node->input(1)}));
  }
  model.prune();
}

double stored_bytes(std::int64_t depth, const formats::BlockPart& part) {
  // Most matrices have no more.
  constexpr double kUsualScales = 96;
  const auto& [channels, format] = part;
  const std::int64_t blocks = divide_up(depth, format.block_size);
  const auto narrowed = [&](const Shape& shape) {
    return std::min(plain_bytes(shape), Narrowing{format.bits, format.code_bits()}.bytes(shape));
  };
  const auto scales = static_cast<double>(channels * blocks);
  return narrowed({channels, blocks, format.block_size * format.bits / 8}) +
         narrowed({channels, divide_up(blocks * format.bits, 8)}) +
         std::min(numbered_bytes(scales, kUsualScales), tensor_bytes(4 * scales));
}

double stored_bytes(const Shape& shape, int used_bits) {
  const std::optional<Narrowing> narrowing = narrowing_for_signed(shape, used_bits);
  return narrowing ? narrowing->bytes(shape, kNodesForSign) : plain_bytes(shape);
}

double loaded_bytes(std::int64_t depth, const formats::BlockPart& part) {
  const auto& [channels, format] = part;
  const auto blocks = static_cast<double>(channels * divide_up(depth, format.block_size));
  return blocks * (static_cast<double>((format.block_size + 1) * format.bits) / 8 + sizeof(float));
}

}  // namespace qfuse::qdq
