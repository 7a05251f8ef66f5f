// RNN, GRU and LSTM. One product takes all time steps through the input weights; only the recurrence goes step by step.
#include <cmath>

#include "core/convert.h"
#include "core/shape.h"
#include "runtime/ops/gate_activation.h"
#include "runtime/ops/gate_weights.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

enum class Cell { rnn, gru, lstm };
enum class Direction { forward, reverse, bidirectional };
enum RecurrentInput : std::size_t { kX, kW, kR, kGateBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

/// DynamicQuantizeLSTM has 8-bit weights, transposed, and these further inputs.
enum QuantizedInput : std::size_t { kWScales = kPeepholes + 1, kWZeroPoints, kRScales, kRZeroPoints };

std::span<const std::string_view> default_activations(Cell cell) {
  static constexpr std::string_view kOfLstm[] = {"Sigmoid", "Tanh", "Tanh"};
  return cell == Cell::rnn ? std::span(kOfLstm).subspan(1, 1) : std::span(kOfLstm).first(cell == Cell::gru ? 2 : 3);
}

struct Options {
  Cell cell;
  float clip;
  bool input_forget;
  bool linear_before_reset;

  std::int64_t gates() const { return cell == Cell::rnn ? 1 : cell == Cell::gru ? 3 : 4; }

  /// The gates whose recurrent product needs only the previous state: all but a GRU's candidate.
  std::int64_t direct_gates() const { return cell == Cell::gru ? 2 : gates(); }
};

struct Sizes {
  std::int64_t steps, batch, input, hidden, directions;
};

/// Of one direction.
struct Weights {
  GateWeights input, recurrent, candidate;
};

/// The share of `direction` in a tensor whose first axis counts directions; `count` zeros if it is absent.
std::vector<float> share_of(const Tensor* tensor, std::int64_t direction, std::int64_t count) {
  if (!tensor) return std::vector<float>(count);
  const std::span<const float> share = tensor->values<float>().subspan(direction * count, count);
  return {share.begin(), share.end()};
}

/// One direction's walk along the sequences of a batch.
class Pass {
 public:
  struct Operands {
    const Weights& weights;
    std::span<const GateActivation> activations;
    std::vector<float> bias, peepholes;
    std::span<float> hidden, cell;  // [batch, hidden], updated in place
    bool reversed;
  };

  Pass(Call& call, const Options& options, const Sizes& sizes, const Shape& lengths, Operands operands)
      : call_(call),
        options_(options),
        lengths_(lengths),
        operands_(std::move(operands)),
        batch_(sizes.batch),
        width_(sizes.hidden),
        gates_(batch_ * options.gates() * width_),
        candidates_(batch_ * width_),
        reset_hidden_(batch_ * width_) {}

  /// Writes the hidden state at each time to `history`, whose times are `history_stride` apart.
  void run(const Tensor& x, float* history, std::int64_t history_stride) {
    const std::int64_t steps = std::ranges::max(lengths_);
    project(x, steps);
    for (step_ = 0; step_ < steps; ++step_) {
      advance();
      for_each_running([&](std::int64_t row) {
        std::ranges::copy(row_of(operands_.hidden, row), history + time_of(row) * history_stride + row * width_);
      });
    }
  }

 private:
  void project(const Tensor& x, std::int64_t steps) {
    const std::int64_t columns = options_.gates() * width_;
    std::vector<float> bias(operands_.bias.begin(), operands_.bias.begin() + columns);
    for (std::int64_t i = 0; i < options_.direct_gates() * width_; ++i) bias[i] += operands_.bias[columns + i];
    projected_ = call_.temporary(ElementType::float32, {steps, batch_, columns});
    operands_.weights.input.multiply(call_, x.values<float>().data(), steps * batch_, bias,
                                     projected_.values<float>().data());
  }

  void advance() {
    operands_.weights.recurrent.multiply(call_, operands_.hidden.data(), batch_, {}, gates_.data());
    for_each_running([&](std::int64_t row) {
      const std::span<float> gates = gates_of(row);
      std::transform(gates.begin(), gates.end(), projected_of(row), gates.begin(), std::plus());
    });
    switch (options_.cell) {
      case Cell::rnn: return for_each_running([&](std::int64_t row) { update_rnn(row); });
      case Cell::gru: return update_grus();
      case Cell::lstm: return for_each_running([&](std::int64_t row) { update_lstm(row); });
    }
  }

  void update_rnn(std::int64_t row) {
    activate(0, gates_of(row));
    std::ranges::copy(gates_of(row), row_of(operands_.hidden, row).begin());
  }

  void update_grus() {
    const bool resets_first = !options_.linear_before_reset;
    for_each_running([&](std::int64_t row) {
      activate(0, gates_of(row));
      if (!resets_first) return;
      std::ranges::transform(gate(row, 1), row_of(operands_.hidden, row), row_of(reset_hidden_, row).begin(),
                             std::multiplies());
    });
    operands_.weights.candidate.multiply(call_, resets_first ? reset_hidden_.data() : operands_.hidden.data(), batch_,
                                         std::span(operands_.bias).last(width_), candidates_.data());
    for_each_running([&](std::int64_t row) {
      const std::span<float> update = gate(row, 0), reset = gate(row, 1), candidate = row_of(candidates_, row),
                             hidden = row_of(operands_.hidden, row);
      if (!resets_first) std::ranges::transform(candidate, reset, candidate.begin(), std::multiplies());
      std::transform(candidate.begin(), candidate.end(), projected_of(row) + 2 * width_, candidate.begin(),
                     std::plus());
      activate(1, candidate);
      for (std::int64_t i = 0; i < width_; ++i) hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
    });
  }

  void update_lstm(std::int64_t row) {
    const std::span<float> cell = row_of(operands_.cell, row), hidden = row_of(operands_.hidden, row);
    const auto open = [&](std::int64_t index) {
      const std::span<float> values = gate(row, index);
      if (!operands_.peepholes.empty()) {
        for (std::int64_t i = 0; i < width_; ++i) values[i] += operands_.peepholes[index * width_ + i] * cell[i];
      }
      activate(0, values);
      return values;
    };
    const std::span<float> input = open(0), forget = open(2), candidate = gate(row, 3);
    if (options_.input_forget) std::ranges::transform(input, forget.begin(), [](float value) { return 1 - value; });
    activate(1, candidate);
    for (std::int64_t i = 0; i < width_; ++i) hidden[i] = cell[i] = forget[i] * cell[i] + input[i] * candidate[i];
    // The clip bounds the gates and not the cell state, as in ONNX Runtime.
    operands_.activations[2].apply(call_.kernels(), hidden);
    std::ranges::transform(hidden, open(1), hidden.begin(), std::multiplies());
  }

  void activate(std::size_t function, std::span<float> values) {
    if (std::isfinite(options_.clip)) {
      for (float& value : values) value = std::clamp(value, -options_.clip, options_.clip);
    }
    operands_.activations[function].apply(call_.kernels(), values);
  }

  /// Visits the sequences that have not ended yet.
  void for_each_running(FunctionRef<void(std::int64_t)> visit) const {
    for (std::int64_t row = 0; row < batch_; ++row) {
      if (step_ < lengths_[row]) visit(row);
    }
  }

  std::int64_t time_of(std::int64_t row) const { return operands_.reversed ? lengths_[row] - 1 - step_ : step_; }

  const float* projected_of(std::int64_t row) const {
    return &projected_.values<float>()[(time_of(row) * batch_ + row) * options_.gates() * width_];
  }

  std::span<float> row_of(std::span<float> rows, std::int64_t row) const { return rows.subspan(row * width_, width_); }

  std::span<float> gates_of(std::int64_t row) {
    const std::int64_t count = options_.direct_gates() * width_;
    return std::span(gates_).subspan(row * count, count);
  }

  std::span<float> gate(std::int64_t row, std::int64_t index) { return row_of(gates_of(row), index); }

  Call& call_;
  const Options& options_;
  const Shape& lengths_;
  Operands operands_;
  std::int64_t batch_, width_, step_ = 0;
  Tensor projected_;
  std::vector<float> gates_, candidates_, reset_hidden_;
};

void expect_input_shape(const Call& call, std::size_t index, const Shape& shape) {
  const Tensor* tensor = call.optional_input(index);
  if (tensor && tensor->shape() != shape)
    fail_input("expected the shape {} for input {}, found {}", shape_text(shape), index, shape_text(tensor->shape()));
}

Shape sequence_lengths(const Call& call, const Sizes& sizes) {
  Shape lengths =
      call.optional_input(kLengths) ? to_vector<std::int64_t>(call.input(kLengths)) : Shape(sizes.batch, sizes.steps);
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > sizes.steps)
      fail_input("expected sequence lengths from 0 to {}, found {}", sizes.steps, length);
  }
  return lengths;
}

class Recurrent {
 public:
  Recurrent(Setup& setup, Cell cell)
      : options_{cell, setup.real("clip", INFINITY), cell == Cell::lstm && setup.flag("input_forget"),
                 cell == Cell::gru && setup.flag("linear_before_reset")},
        direction_(setup.choice<Direction>("direction", {"forward", "reverse", "bidirectional"})),
        hidden_size_(setup.optional<std::int64_t>("hidden_size")),
        batch_first_(setup.flag("layout")),
        quantized_(setup.node().domain() == ir::kMicrosoft),
        activations_(read_activations(setup, default_activations(cell), directions())),
        weights_(setup.keep({kW, kR, kWScales, kWZeroPoints, kRScales, kRZeroPoints}, {kW, kR})) {
    if (!(options_.clip > 0)) fail_input("expected a positive clip, found {}", options_.clip);
  }

  void operator()(Call& call) {
    const Sizes sizes = measure(call);
    const Tensor x = swap_if_batch_first(call, call.input(kX));
    const Shape lengths = sequence_lengths(call, sizes);
    Tensor hidden = initial_state(call, kInitialHidden, sizes, lengths),
           cell = initial_state(call, kInitialCell, sizes, lengths);
    Tensor history = call.temporary(ElementType::float32, {sizes.steps, sizes.directions, sizes.batch, sizes.hidden});
    std::ranges::fill(history.values<float>(), 0.0F);
    const std::int64_t state_size = sizes.batch * sizes.hidden;
    for (std::int64_t direction = 0; direction < sizes.directions && history.size() > 0; ++direction) {
      Pass(call, options_, sizes, lengths, operands(call, sizes, direction, hidden, cell))
          .run(x, &history.values<float>()[direction * state_size], sizes.directions * state_size);
    }
    call.set_output(batch_first_ ? transpose(call, history, {2, 0, 1, 3}) : history);
    if (call.output_count() > 1) call.set_output(swap_if_batch_first(call, hidden), 1);
    if (call.output_count() > 2) call.set_output(swap_if_batch_first(call, cell), 2);
  }

 private:
  std::int64_t directions() const { return direction_ == Direction::bidirectional ? 2 : 1; }

  Tensor swap_if_batch_first(Call& call, const Tensor& tensor) const {
    return batch_first_ ? transpose(call, tensor, {1, 0, 2}) : tensor;
  }

  /// Checks the shapes of all inputs.
  Sizes measure(const Call& call) const {
    call.floats(kX);
    const Shape &x = call.input(kX).shape(), &r = call.input(kR).shape();
    if (x.size() != 3 || r.size() != 3)
      fail_input("expected X and R of 3 axes, found the shapes {} and {}", shape_text(x), shape_text(r));
    const Sizes sizes{x[batch_first_ ? 1 : 0], x[batch_first_ ? 0 : 1], x[2], r[quantized_ ? 1 : 2], directions()};
    if (hidden_size_.value_or(sizes.hidden) != sizes.hidden)
      fail_input("hidden_size is {}, but R has the shape {}", hidden_size_.value_or(0), shape_text(r));
    if (sizes.input == 0 || sizes.hidden == 0) fail_unsupported("an input or hidden size of 0 is not supported");
    const std::int64_t columns = options_.gates() * sizes.hidden;
    for (const auto& [index, depth] : {std::pair{kW, sizes.input}, {kR, sizes.hidden}})
      expect_input_shape(call, index, {sizes.directions, quantized_ ? depth : columns, quantized_ ? columns : depth});
    expect_input_shape(call, kGateBias, {sizes.directions, 2 * columns});
    expect_input_shape(call, kLengths, {sizes.batch});
    expect_input_shape(call, kPeepholes, {sizes.directions, 3 * sizes.hidden});
    Shape state{sizes.directions, sizes.batch, sizes.hidden};
    if (batch_first_) std::swap(state[0], state[1]);
    for (const RecurrentInput index : {kInitialHidden, kInitialCell}) expect_input_shape(call, index, state);
    return sizes;
  }

  /// A writable [directions, batch, hidden]. An empty sequence ends in a state of zeros, as in ONNX Runtime.
  Tensor initial_state(Call& call, std::size_t index, const Sizes& sizes, const Shape& lengths) const {
    if (!call.optional_input(index)) return {ElementType::float32, {sizes.directions, sizes.batch, sizes.hidden}};
    Tensor state = swap_if_batch_first(call, call.input(index)).clone();
    for (std::int64_t row = 0; row < sizes.directions * sizes.batch; ++row) {
      if (lengths[row % sizes.batch] == 0) std::fill_n(&state.values<float>()[row * sizes.hidden], sizes.hidden, 0.0F);
    }
    return state;
  }

  Pass::Operands operands(Call& call, const Sizes& sizes, std::int64_t direction, Tensor& hidden, Tensor& cell) {
    const std::int64_t state_size = sizes.batch * sizes.hidden, functions = std::ssize(activations_) / directions();
    const Tensor* peepholes = call.optional_input(kPeepholes);
    return {.weights = weights_.get([&] { return pack(call, sizes); })[direction],
            .activations = std::span(activations_).subspan(direction * functions, functions),
            .bias = share_of(call.optional_input(kGateBias), direction, 2 * options_.gates() * sizes.hidden),
            .peepholes = share_of(peepholes, direction, peepholes ? 3 * sizes.hidden : 0),
            .hidden = hidden.values<float>().subspan(direction * state_size, state_size),
            .cell = cell.values<float>().subspan(direction * state_size, state_size),
            .reversed = direction == 1 || direction_ == Direction::reverse};
  }

  std::vector<Weights> pack(Call& call, const Sizes& sizes) const {
    const auto pack_gates = [&](RecurrentInput index, std::int64_t first, std::int64_t count) {
      if (quantized_) return GateWeights::of_bytes(call, index, index == kW ? kWScales : kRScales, first / count);
      return GateWeights::of_floats(call, index, first * sizes.hidden, count * sizes.hidden);
    };
    std::vector<Weights> packed(sizes.directions);
    for (std::int64_t direction = 0; direction < sizes.directions; ++direction) {
      const std::int64_t first = direction * options_.gates();
      packed[direction].input = pack_gates(kW, first, options_.gates());
      packed[direction].recurrent = pack_gates(kR, first, options_.direct_gates());
      if (options_.cell == Cell::gru) packed[direction].candidate = pack_gates(kR, first + 2, 1);
    }
    return packed;
  }

  Options options_;
  Direction direction_;
  std::optional<std::int64_t> hidden_size_;
  bool batch_first_, quantized_;
  std::vector<GateActivation> activations_;
  Derived<std::vector<Weights>> weights_;
};

template <Cell Kind>
Operator recurrent(Setup& setup) {
  return Recurrent(setup, Kind);
}

constexpr OpEntry kRecurrentOps[] = {
    {.op = "DynamicQuantizeLSTM", .create = recurrent<Cell::lstm>, .domain = ir::kMicrosoft, .max_outputs = 3},
    {.op = "GRU", .create = recurrent<Cell::gru>, .max_outputs = 2},
    {.op = "LSTM", .create = recurrent<Cell::lstm>, .max_outputs = 3},
    {.op = "RNN", .create = recurrent<Cell::rnn>, .max_outputs = 2},
};

}  // namespace

std::span<const OpEntry> recurrent_ops() { return kRecurrentOps; }

}  // namespace qfuse::runtime
