// Embedding tables and other large constants that are no layer's weight. A table's rows run along its last axis.
#pragma once

#include "formats/blocked_weight.h"
#include "ir/rewrite.h"
#include "qdq/plan.h"

namespace qfuse::qdq {

struct Table {
  /// A finite float32 constant with one long axis before the last, as in [rows, width] or [1, rows, width].
  const ir::Value* value;
  /// The layers whose weight is this table too, or a copy of it: their output channels are its rows.
  std::vector<const ir::Node*> heads;

  /// As [rows, width].
  Tensor matrix() const;
};

/// Below this many elements, a table saves too little to be worth any error.
inline constexpr std::size_t kSmallestTable = std::size_t{1} << 16;

/// The constants from which Gather or Slice takes whole rows. One that is read whole, by an Add for example, is
/// dequantized on every run, so it counts only if it is a hundredth of the model. Call it while weights are floats.
std::vector<Table> find_tables(const ir::Graph& graph, std::size_t smallest = kSmallestTable);

/// A head's weight with a scale per output channel, as its table's [rows, width].
QuantizedConstant rows_of_head(const ir::Node& head, const QuantizedConstant& weight);

/// What turns the rows of an equalized head back into the table's.
struct Restoration {
  std::int64_t rotation = 0;  // the size of the blocks, if they are rotated
  std::vector<float> column_factors;
};

/// Makes the table's readers, other than layers, take their rows from symmetric int8 `rows` and scale them after.
/// Without `gather_integers`, they all read a DQ of the whole table.
void insert_table(ir::Model& model, const ir::Value& table, const QuantizedConstant& rows,
                  const Restoration& restoration = {}, bool gather_integers = true);

/// Whether the table is a matrix of whole blocks that only Gather and layers read.
bool takes_blocks(const ir::Value& table, std::int64_t block_size);

/// The same through ONNX Runtime's GatherBlockQuantized, for a table that takes_blocks().
void insert_table(ir::Model& model, const ir::Value& table, const formats::BlockedWeight& rows,
                  const Restoration& restoration = {});

/// GatherBlockQuantized -> Gather and a blocked DQ, for a model that has kFirstBlockedOpset. Exact, but Gather takes
/// no 4-bit type, so such a table doubles in size.
ir::Outcome unpack_table(const ir::Node& node);

}  // namespace qfuse::qdq
