#include "pipeline/samples/batch_cutter.h"

#include <numeric>

#include "core/element_type.h"
#include "core/rows.h"
#include "core/shape.h"
#include "metrics/deviation.h"

namespace qfuse::pipeline {

bool BatchCutter::is_batched(const std::vector<Tensor>& inputs, std::size_t index) const {
  const auto& declared = model_.graph().inputs()[index]->type.shape;
  return inputs[index].rank() > 1 && bits_of(inputs[index].type()) >= 8 && declared && !declared->front().size;
}

std::vector<Tensor> BatchCutter::rows_of(std::vector<Tensor> inputs, const std::vector<std::int64_t>& rows) const {
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!is_batched(inputs, index)) continue;
    std::vector<Tensor> chosen;
    chosen.reserve(rows.size());
    for (const std::int64_t row : rows) chosen.push_back(copy_row(inputs[index], row));
    inputs[index] = join_rows(chosen);
  }
  return inputs;
}

bool BatchCutter::has_independent_rows(const std::vector<Tensor>& inputs, std::int64_t rows) const {
  constexpr double kSameDb = 80;
  runtime::Executor executor(model_, {engine_.isa, engine_.threads});
  try {
    const std::vector<Tensor> together = executor.run(rows_of(inputs, {0, rows - 1}));
    for (const std::int64_t side : {0, 1}) {
      const auto is_its_row = [&](const Tensor& both, const Tensor& alone) {
        return bits_of(both.type()) >= 8 && both.rank() > 0 && both.shape()[0] == 2 &&
               both.size() == 2 * alone.size() && metrics::sqnr_between(copy_row(both, side), alone) > kSameDb;
      };
      if (!std::ranges::equal(together, executor.run(rows_of(inputs, {side * (rows - 1)})), is_its_row)) return false;
    }
    return true;
  } catch (const InputError&) {
    return false;  // the length is not as free as the model declares
  }
}

void BatchCutter::for_each_piece(const std::vector<Tensor>& inputs, FunctionRef<void(std::vector<Tensor>)> visit) {
  constexpr std::int64_t kMostBytes = 1 << 20;  // of a piece's inputs
  std::int64_t rows = 0, bytes = 1;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!is_batched(inputs, index)) continue;
    if (rows > 0 && inputs[index].shape()[0] != rows) return visit(inputs);
    rows = inputs[index].shape()[0];
    if (rows == 0) return visit(inputs);
    bytes += static_cast<std::int64_t>(inputs[index].byte_size());
  }
  const std::int64_t pieces = std::min(rows, std::max(pieces_, divide_up(bytes, kMostBytes)));
  pieces_ -= std::min(pieces, pieces_);
  if (pieces > 1 && !may_cut_) may_cut_ = has_independent_rows(inputs, rows);
  if (pieces <= 1 || may_cut_ != true) return visit(inputs);
  for (std::int64_t piece = 0; piece < pieces; ++piece) {
    std::vector<std::int64_t> chosen(rows * (piece + 1) / pieces - rows * piece / pieces);
    std::iota(chosen.begin(), chosen.end(), rows * piece / pieces);
    visit(rows_of(inputs, chosen));
  }
}

}  // namespace qfuse::pipeline
