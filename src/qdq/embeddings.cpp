#include "qdq/embeddings.h"

#include "core/convert.h"
#include "core/identical.h"
#include "core/strided.h"
#include "ir/op_facts.h"
#include "qdq/blocked.h"
#include "qdq/matrix_product.h"
#include "qdq/rotation.h"
#include "qdq/stored_once.h"

namespace qfuse::qdq {
namespace {

/// Short rows are usually coordinates or other numbers of different kinds, and their scales would take the savings.
constexpr std::int64_t kShortestRow = 16;

constexpr std::size_t kWholeReadShare = 100;

enum class Reading { rows, whole, weight, other };

/// The first axis that is longer than 1.
std::size_t row_axis(const Shape& shape) {
  return std::ranges::find_if(shape, [](std::int64_t length) { return length > 1; }) - shape.begin();
}

Reading reading_of(const ir::Use& use, std::size_t rank) {
  const ir::Node& node = *use.node;
  const auto keeps_rows = [&](std::int64_t axis) { return resolve_axis(axis, rank) != rank - 1; };
  if (is_matrix_product(node)) return use.index == 1 ? Reading::weight : Reading::other;
  if (node.is("Gather")) return keeps_rows(node.integer("axis", 0)) ? Reading::rows : Reading::other;
  if (node.is("Slice") && node.constant_input(3) &&
      std::ranges::all_of(to_vector<std::int64_t>(*node.constant_input(3)), keeps_rows)) {
    return Reading::rows;
  }
  const bool whole = node.is("Add") || node.is("Concat") || node.is("Expand") || node.is("Tile") || node.is("Slice");
  return whole ? Reading::whole : Reading::other;
}

std::vector<const ir::Node*> readers(const ir::Value& table, Reading wanted) {
  std::vector<const ir::Node*> nodes;
  for (const ir::Use& use : table.uses()) {
    if (reading_of(use, table.constant()->rank()) == wanted) nodes.push_back(use.node);
  }
  return nodes;
}

bool is_table(const ir::Value& value, std::size_t smallest, std::size_t model_bytes) {
  const Tensor& tensor = *value.constant();
  if (tensor.type() != ElementType::float32 || tensor.size() < smallest || value.is_graph_output()) return false;
  const Shape& shape = tensor.shape();
  const std::size_t axis = row_axis(shape);
  if (axis + 1 >= shape.size() || shape.back() < kShortestRow ||
      shape[axis] * shape.back() != static_cast<std::int64_t>(tensor.size())) {
    return false;
  }
  if (!readers(value, Reading::other).empty()) return false;
  const bool worthwhile = readers(value, Reading::whole).empty() ? !readers(value, Reading::rows).empty()
                                                                 : tensor.byte_size() * kWholeReadShare >= model_bytes;
  return worthwhile && all_finite(tensor);
}

bool is_head_of(const ir::Node& layer, const Tensor& table) {
  const Tensor* weight = ir::float_constant(layer, 1);
  return weight && (channel_axis(layer) == 0 ? are_identical(*weight, table) : is_transpose_of(*weight, table));
}

/// Adds `rows`, and what restores them, as the producer of `output`.
void finish_rows(ir::NodeSpec rows, const Restoration& restoration, const ir::Value* output, ir::Patch& patch) {
  if (restoration.rotation > 0) {
    const ir::Value* rotated = patch.compute(output->name() + "_rotated", rows, output->type);
    rows = rotation_of(*rotated, restoration.rotation, Turn::back, patch);
  }
  if (!restoration.column_factors.empty()) {
    rows = {.op = "Mul",
            .inputs = {patch.compute(output->name() + "_smooth", rows, output->type),
                       patch.constant(output->name() + "_factors", vector_tensor(restoration.column_factors))}};
  }
  rows.outputs = {output};
  patch.add(std::move(rows));
}

/// Cast and Mul, since DQ has no scale per row of a tensor with several leading axes.
ir::Patch read_rows(const ir::Node& reader, const ir::Value* integers, const ir::Value* scales,
                    const Restoration& restoration) {
  ir::Patch patch;
  const ir::Value& output = *reader.output();
  ir::NodeSpec select = reader.spec();
  select.inputs[0] = integers;
  const ir::Value* rows = patch.compute(output.name() + "_quantized", select, {ElementType::int8, output.type.shape});
  select.inputs[0] = scales;
  select.name.clear();
  const ir::Value* row_scales = patch.compute(output.name() + "_scale", select, {ElementType::float32});
  const ir::Value* unscaled = patch.compute(
      output.name() + "_unscaled",
      {.op = "Cast", .inputs = {rows}, .attributes = {{"to", static_cast<std::int64_t>(ElementType::float32)}}},
      output.type);
  finish_rows({.op = "Mul", .inputs = {unscaled, row_scales}}, restoration, &output, patch);
  return patch;
}

std::optional<formats::BlockedWeight> read_packed_table(const ir::Node& node) {
  const Tensor *codes = node.constant_input(0), *scales = node.constant_input(2), *zero_points = node.constant_input(3);
  const std::int64_t bits = node.integer("bits", 4);
  if (!codes || codes->rank() != 2 || !scales || (node.input(3) && !zero_points) || (bits != 4 && bits != 8))
    return std::nullopt;
  if (resolve_axis(node.integer("gather_axis", 0), 2) != 0 || resolve_axis(node.integer("quantize_axis", 1), 2) != 1)
    return std::nullopt;
  return formats::BlockedWeight::adopt(codes->shape()[0], codes->shape()[1] * 8 / bits,
                                       {static_cast<int>(bits), node.integer("block_size", 128)}, *codes, *scales,
                                       zero_points);
}

}  // namespace

Tensor Table::matrix() const {
  const Tensor& tensor = *value->constant();
  return tensor.reshaped({tensor.shape()[row_axis(tensor.shape())], tensor.shape().back()});
}

std::vector<Table> find_tables(const ir::Graph& graph, std::size_t smallest) {
  const ir::Values constants = constants_in(graph);
  std::size_t model_bytes = 0;
  for (const ir::Value* constant : constants) model_bytes += constant->constant()->byte_size();
  std::vector<Table> tables;
  for (const ir::Value* constant : constants) {
    if (is_table(*constant, smallest, model_bytes)) tables.push_back({constant});
  }
  ir::for_each_node(graph, [&](const ir::Node& node) {
    for (Table& table : tables) {
      if (is_matrix_product(node) && is_head_of(node, *table.value->constant())) table.heads.push_back(&node);
    }
  });
  return tables;
}

QuantizedConstant rows_of_head(const ir::Node& head, const QuantizedConstant& weight) {
  QuantizedConstant rows = weight;
  if (channel_axis(head) == 1) rows.integers = transposed(weight.integers, {1, 0});
  rows.params.axis = 0;
  return rows;
}

void insert_table(ir::Model& model, const ir::Value& table, const QuantizedConstant& rows,
                  const Restoration& restoration, bool gather_integers) {
  const Shape shape = table.constant()->shape();
  const std::size_t axis = row_axis(shape);
  ensure(rows.params.type == ElementType::int8 &&
             std::ranges::count(rows.params.zero_points, 0) == std::ssize(rows.params.zero_points),
         "the rows are symmetric int8");
  ensure(restoration.column_factors.empty() || std::ssize(restoration.column_factors) == shape.back(),
         "each column has a factor");
  const Tensor scales =
      vector_tensor(rows.params.per_tensor() ? std::vector(shape[axis], rows.params.scale()) : rows.params.scales);
  Shape column = shape;
  column.back() = 1;
  const ir::Value* integers = model.add_constant(table.name() + "_quantized", rows.integers.reshaped(shape));
  auto row_readers = readers(table, Reading::rows), whole_readers = readers(table, Reading::whole);
  if (!gather_integers) std::ranges::copy(std::exchange(row_readers, {}), std::back_inserter(whole_readers));

  for (const ir::Node* reader : whole_readers) {
    ir::Patch patch;
    const ir::Value* real = patch.value(table.name() + "_dequantized", table.type);
    finish_rows({.op = "DequantizeLinear",
                 .inputs = {integers, patch.constant(table.name() + "_scale", scales)},
                 .attributes = {{"axis", static_cast<std::int64_t>(axis)}}},
                restoration, real, patch);
    patch.set_input(*reader, std::ranges::find(reader->inputs(), &table) - reader->inputs().begin(), real);
    std::move(patch).apply(model, *reader);
  }
  if (row_readers.empty()) return;
  const ir::Value* row_scales = model.add_constant(table.name() + "_scale", scales.reshaped(column));
  for (const ir::Node* reader : row_readers)
    read_rows(*reader, integers, row_scales, restoration).apply(model, *reader);
}

bool takes_blocks(const ir::Value& table, std::int64_t block_size) {
  const Shape& shape = table.constant()->shape();
  return shape.size() == 2 && formats::is_packable_block_size(block_size) && shape[1] % block_size == 0 &&
         std::ranges::all_of(table.uses(),
                             [](const ir::Use& use) { return use.node->is("Gather") || is_matrix_product(*use.node); });
}

void insert_table(ir::Model& model, const ir::Value& table, const formats::BlockedWeight& rows,
                  const Restoration& restoration) {
  const formats::BlockFormat& format = rows.format();
  ensure(takes_blocks(table, format.block_size) && table.constant()->shape() == Shape{rows.channels(), rows.depth()},
         "the blocks are the table's");
  ensure(restoration.column_factors.empty() || std::ssize(restoration.column_factors) == rows.depth(),
         "each column has a factor");
  const Tensor packed = rows.codes().reshaped({rows.channels(), rows.depth() * format.bits / 8});
  const ir::Value *codes = model.add_constant(table.name() + "_packed", packed),
                  *scales = model.add_constant(table.name() + "_scales", rows.scales()),
                  *zero_points = rows.zero_points()
                                     ? model.add_constant(table.name() + "_zero_points", *rows.zero_points())
                                     : nullptr;
  for (const ir::Node* gather : readers(table, Reading::rows)) {
    ir::Patch patch;
    finish_rows({.op = "GatherBlockQuantized",
                 .inputs = {codes, gather->input(1), scales, zero_points},
                 .attributes = {{"bits", std::int64_t{format.bits}}, {"block_size", format.block_size}},
                 .domain = ir::kMicrosoft,
                 .name = gather->name(),
                 .extras = gather->spec().extras},
                restoration, gather->output(), patch);
    std::move(patch).apply(model, *gather);
  }
}

ir::Outcome unpack_table(const ir::Node& node) {
  if (!node.is("GatherBlockQuantized", ir::kMicrosoft) || !node.input(1) || !node.output()) return ir::no_match;
  const std::optional<formats::BlockedWeight> table = read_packed_table(node);
  if (!table) return ir::Declined{"its table is not constant rows of whole blocks in uint8, with float32 scales"};
  ir::Patch patch;
  const auto gathered = [&](const char* suffix, const Tensor& tensor) {
    const ir::Value* stored = patch.constant(node.input(0)->name() + suffix, tensor);
    return patch.compute(node.output()->name() + suffix, {.op = "Gather", .inputs = {stored, node.input(1)}},
                         {tensor.type()});
  };
  const auto [integers, scales, zero_points] = blocked_operands(*table, 0, 8);
  patch.add({.op = "DequantizeLinear",
             .inputs = {gathered("_quantized", integers), gathered("_scale", scales),
                        zero_points ? gathered("_zero_point", *zero_points) : nullptr},
             .outputs = node.outputs(),
             .attributes = {{"axis", std::int64_t{-1}}, {"block_size", table->format().block_size}},
             .name = node.name(),
             .extras = node.spec().extras});
  return patch;
}

}  // namespace qfuse::qdq
