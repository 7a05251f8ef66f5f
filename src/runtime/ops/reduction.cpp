// Ops that fold whole axes, or whose every result depends on a whole axis.
#include <cmath>
#include <limits>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/lines.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Sums are kept wide, so that a long axis loses no precision; unsigned ones wrap where signed ones are undefined.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

struct Sum {
  template <class T>
  static Wide<T> start() {
    return 0;
  }
  template <class T>
  static Wide<T> fold(Wide<T> sum, T x) {
    return sum + x;
  }
  template <class T>
  static T finish(Wide<T> sum, std::int64_t /*count*/) {
    return static_cast<T>(sum);
  }
};

struct Mean : Sum {
  template <class T>
  static T finish(Wide<T> sum, std::int64_t count) {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(static_cast<std::int64_t>(sum) / std::max<std::int64_t>(count, 1));
    } else {
      return static_cast<T>(sum / static_cast<double>(count));
    }
  }
};

struct Magnitudes : Sum {
  template <class T>
  static Wide<T> fold(Wide<T> sum, T x) {
    return std::signbit(static_cast<double>(x)) ? sum - x : sum + x;
  }
};

struct Squares : Sum {
  template <class T>
  static Wide<T> fold(Wide<T> sum, T x) {
    return sum + static_cast<Wide<T>>(x) * x;
  }
};

struct Norm : Squares {
  template <class T>
  static T finish(Wide<T> sum, std::int64_t /*count*/) {
    return static_cast<T>(static_cast<Wide<T>>(std::sqrt(sum)));
  }
};

struct Product : Sum {
  template <class T>
  static Wide<T> start() {
    return 1;
  }
  template <class T>
  static Wide<T> fold(Wide<T> product, T x) {
    return product * x;
  }
};

template <bool Greatest>
struct Extreme {
  template <class T>
  static T start() {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::has_infinity) return Greatest ? -Limits::infinity() : Limits::infinity();
    return Greatest ? Limits::min() : Limits::max();
  }
  template <class T>
  static T fold(T best, T x) {
    return (Greatest ? x > best : x < best) || std::isnan(x) ? x : best;
  }
  template <class T>
  static T finish(T best, std::int64_t /*count*/) {
    return best;
  }
};

struct LogSum : Sum {
  template <class T>
  static T finish(double sum, std::int64_t /*count*/) {
    return std::log(sum);
  }
};

/// Keeps the sum relative to the greatest value so far, so that no exponential overflows.
struct LogSumExp {
  struct Partial {
    double greatest = -std::numeric_limits<double>::infinity();
    double sum = 0;
  };
  template <class T>
  static Partial start() {
    return {};
  }
  template <class T>
  static Partial fold(Partial partial, T x) {
    if (x == partial.greatest) return {x, partial.sum + 1};  // infinities cannot be subtracted
    if (x > partial.greatest) return {x, partial.sum * std::exp(partial.greatest - x) + 1};
    return {partial.greatest, partial.sum + std::exp(x - partial.greatest)};
  }
  template <class T>
  static T finish(Partial partial, std::int64_t /*count*/) {
    return partial.greatest + std::log(partial.sum);
  }
};

/// The shape with each reduced axis of length 1, or left out.
Shape reduced_shape(const Shape& shape, const std::vector<bool>& reduced, bool keep_axes) {
  Shape result;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (keep_axes || !reduced[axis]) result.push_back(reduced[axis] ? 1 : shape[axis]);
  }
  return result;
}

template <class Fold, class T>
void fold_into(const Tensor& input, const Shape& kept_shape, Tensor& output) {
  using Partial = decltype(Fold::template start<T>());
  using Stored = std::conditional_t<std::is_same_v<Partial, bool>, std::uint8_t, Partial>;
  const T* values = input.values<T>().data();
  const auto count = static_cast<std::int64_t>(input.size() / std::max<std::size_t>(output.size(), 1));
  const auto first_folded = std::ranges::mismatch(kept_shape, input.shape()).in1;
  if (std::all_of(first_folded, kept_shape.end(), [](std::int64_t length) { return length == 1; })) {
    // Rows, which may be too short to repay a walk.
    for (T& result : output.values<T>()) {
      Partial partial = Fold::template start<T>();
      for (std::int64_t i = 0; i < count; ++i) partial = Fold::template fold<T>(partial, *values++);
      result = Fold::template finish<T>(partial, count);
    }
    return;
  }
  std::vector<Stored> partials(output.size(), Fold::template start<T>());
  const Shape strides = broadcast_strides(kept_shape, input.shape());
  for_each_run(input.shape(), {&strides, 1}, [&](const Run& run) {
    if (run.step[0] == 0) {  // in a register, where the next step need not wait for a store
      Stored partial = partials[run.offset[0]];
      for (std::int64_t i = 0; i < run.length; ++i) partial = Fold::template fold<T>(partial, values[run.position + i]);
      partials[run.offset[0]] = partial;
      return;
    }
    Stored* const line = &partials[run.offset[0]];
    std::transform(line, line + run.length, values + run.position, line,
                   [](Stored partial, T x) { return Fold::template fold<T>(partial, x); });
  });
  std::ranges::transform(partials, output.values<T>().begin(),
                         [&](Stored partial) { return Fold::template finish<T>(partial, count); });
}

/// The least or greatest of each row, where the reduced axes are the last. False for any other reduction.
bool fold_extremes(Call& call, const Tensor& input, const std::vector<bool>& reduced, bool greatest, Tensor& output) {
  if (input.type() != ElementType::float32 || input.size() == 0 || !std::is_sorted(reduced.begin(), reduced.end()))
    return false;
  const std::span<float> results = output.values<float>();
  const auto length = static_cast<std::int64_t>(input.size() / results.size());
  call.kernels().parallel_for(std::ssize(results), length / 4, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      float min = 0, max = 0;
      call.kernels().vectors().rows.extremes(&input.values<float>()[row * length], length, &min, &max);
      results[row] = greatest ? max : min;
    }
  });
  return true;
}

template <class Fold>
Operator reduce(Setup& setup) {
  return [attribute = setup.integers("axes"), keep_axes = setup.flag("keepdims", true),
          empty_means_none = setup.flag("noop_with_empty_axes")](Call& call) {
    const Tensor& input = call.input(0);
    const Shape axes = call.optional_input(1) ? to_vector<std::int64_t>(call.input(1)) : attribute;
    const std::vector<bool> reduced =
        axis_mask(axes.empty() && !empty_means_none ? all_axes(input.rank()) : axes, input.rank());
    Tensor& output = call.output(input.type(), reduced_shape(input.shape(), reduced, keep_axes));
    constexpr bool kGreatest = std::is_same_v<Fold, Extreme<true>>;
    if ((kGreatest || std::is_same_v<Fold, Extreme<false>>) && fold_extremes(call, input, reduced, kGreatest, output))
      return;
    const Shape kept_shape = reduced_shape(input.shape(), reduced, true);
    if constexpr (std::is_same_v<Fold, LogSum> || std::is_same_v<Fold, LogSumExp>) {
      Tensor wide = call.temporary(ElementType::float64, kept_shape);
      fold_into<Fold, double>(converted(input, ElementType::float64), kept_shape, wide);
      convert_into(wide, output);
    } else {
      visit_number_or_bool(input.type(), [&]<class T>() { fold_into<Fold, T>(input, kept_shape, output); });
    }
  };
}

template <class Order>
Operator arg_extreme(Setup& setup) {
  return [given_axis = setup.integer("axis", 0), keep_axis = setup.flag("keepdims", true),
          last = setup.flag("select_last_index")](Call& call) {
    const Tensor& input = call.input(0);
    const std::size_t axis = resolve_axis(given_axis, input.rank());
    const std::int64_t length = input.shape()[axis], inner = element_count(input.shape(), axis + 1, input.rank());
    const Shape shape = reduced_shape(input.shape(), axis_mask({given_axis}, input.rank()), keep_axis);
    const std::span<std::int64_t> output = call.output(ElementType::int64, shape).values<std::int64_t>();
    if (length == 0 && !output.empty()) fail_input("axis {} is empty", axis);
    visit_number(input.type(), [&]<class T>() {
      for (std::int64_t at = 0; at < std::ssize(output); ++at) {
        const T* line = input.values<T>().data() + at / inner * length * inner + at % inner;
        std::int64_t best = 0;
        for (std::int64_t i = 1; i < length; ++i) {
          if (Order{}(line[i * inner], line[best * inner]) || (last && line[i * inner] == line[best * inner])) best = i;
        }
        output[at] = best;
      }
    });
  };
}

/// Makes the output from a copy of the input in the type T, which `change(values, line)` rewrites line by line.
template <class T, class Change>
void rewrite_lines(Call& call, std::int64_t axis, Change change) {
  const Tensor& input = call.input(0);
  Tensor wide = call.temporary(element_type_of<T>(), input.shape());
  convert_into(input, wide);
  const std::span<T> values = wide.values<T>();
  for_each_line(input.shape(), resolve_axis(axis, input.rank()), [&](const Line& line) { change(values, line); });
  call.set_output(converted(wide, input.type()));
}

template <class Fold>
Operator cumulative(Setup& setup) {
  return [exclusive = setup.flag("exclusive"), reverse = setup.flag("reverse")](Call& call) {
    const auto accumulate = [&]<class T>(std::span<T> values, const Line& line) {
      T total = Fold::template start<T>();
      for (std::int64_t i = 0; i < line.length; ++i) {
        T& value = values[line.at(reverse ? line.length - 1 - i : i)];
        const T before = std::exchange(total, Fold::fold(total, value));
        value = exclusive ? before : total;
      }
    };
    const auto axis = to_scalar<std::int64_t>(call.input(1));
    if (is_floating(call.input(0).type())) return rewrite_lines<double>(call, axis, accumulate);
    rewrite_lines<std::uint64_t>(call, axis, accumulate);
  };
}

Operator hardmax(Setup& setup) {
  return [axis = setup.integer("axis", -1)](Call& call) {
    rewrite_lines<double>(call, axis, [](std::span<double> values, const Line& line) {
      std::int64_t best = 0;
      for (std::int64_t i = 1; i < line.length; ++i) {
        if (values[line.at(i)] > values[line.at(best)]) best = i;
      }
      for (std::int64_t i = 0; i < line.length; ++i) values[line.at(i)] = i == best ? 1 : 0;
    });
  };
}

Operator lp_normalization(Setup& setup) {
  const std::int64_t order = setup.integer("p", 2);
  if (order != 1 && order != 2) fail_input("expected a p of 1 or 2, found {}", order);
  return [order, axis = setup.integer("axis", -1)](Call& call) {
    rewrite_lines<double>(call, axis, [=](std::span<double> values, const Line& line) {
      double sum = 0;
      for (std::int64_t i = 0; i < line.length; ++i) {
        const double x = values[line.at(i)];
        sum += order == 1 ? std::abs(x) : x * x;
      }
      const double norm = order == 1 ? sum : std::sqrt(sum);
      for (std::int64_t i = 0; i < line.length; ++i) values[line.at(i)] = norm == 0 ? 0 : values[line.at(i)] / norm;
    });
  };
}

constexpr OpEntry kReductionOps[] = {
    {"ArgMax", arg_extreme<std::greater<>>},
    {"ArgMin", arg_extreme<std::less<>>},
    {"CumProd", cumulative<Product>},
    {"CumSum", cumulative<Sum>},
    {"Hardmax", hardmax},
    {"LpNormalization", lp_normalization},
    {"ReduceL1", reduce<Magnitudes>},
    {"ReduceL2", reduce<Norm>},
    {"ReduceLogSum", reduce<LogSum>},
    {"ReduceLogSumExp", reduce<LogSumExp>},
    {"ReduceMax", reduce<Extreme<true>>},
    {"ReduceMean", reduce<Mean>},
    {"ReduceMin", reduce<Extreme<false>>},
    {"ReduceProd", reduce<Product>},
    {"ReduceSum", reduce<Sum>},
    {"ReduceSumSquare", reduce<Squares>},
};

}  // namespace

std::span<const OpEntry> reduction_ops() { return kReductionOps; }

}  // namespace qfuse::runtime
