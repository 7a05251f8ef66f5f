// Ops that read or write the places that a tensor of indices names.
#include <cmath>

#include "core/convert.h"
#include "core/element_type.h"
#include "core/shape.h"
#include "core/strided.h"
#include "runtime/ops/movement.h"
#include "runtime/registry.h"

namespace qfuse::runtime {
namespace {

/// Places in a tensor that is seen as a list of equally long slices.
struct Selection {
  Shape slices;
  std::int64_t slice_length = 1;
  Shape shape;  // of the selected elements
};

[[noreturn]] void fail_indices(const Shape& data, const Shape& indices) {
  fail_input("indices of the shape {} do not fit data of the shape {}", shape_text(indices), shape_text(data));
}

/// Each index replaces its own coordinate on one axis.
Selection select_elements(const Shape& data, const Tensor& indices, std::int64_t given_axis) {
  const std::size_t axis = resolve_axis(given_axis, data.size());
  if (indices.rank() != data.size()) fail_indices(data, indices.shape());
  for (std::size_t other = 0; other < data.size(); ++other) {
    if (other != axis && indices.shape()[other] > data[other]) fail_indices(data, indices.shape());
  }
  Selection selection{.slices = to_vector<std::int64_t>(indices), .shape = indices.shape()};
  Shape strides = strides_of(data);
  const std::int64_t axis_stride = std::exchange(strides[axis], 0);
  for_each_run(indices.shape(), {&strides, 1}, [&](const Run& run) {
    for (std::int64_t i = 0; i < run.length; ++i) {
      std::int64_t& place = selection.slices[run.position + i];
      place = run.offset[0] + i * run.step[0] + resolve_index(place, data[axis]) * axis_stride;
    }
  });
  return selection;
}

/// The last axis of `indices` holds coordinates on the axes of the data that follow its batch axes.
Selection select_slices(const Shape& data, const Tensor& indices, std::int64_t batch_axes) {
  const Shape& given = indices.shape();
  if (batch_axes < 0 || batch_axes >= std::ssize(given) || batch_axes + given.back() > std::ssize(data) ||
      !std::equal(given.begin(), given.begin() + batch_axes, data.begin())) {
    fail_indices(data, given);
  }
  const std::int64_t slice_axis = batch_axes + given.back();
  Selection selection{.slice_length = element_count(data, slice_axis, data.size()),
                      .shape = Shape(given.begin(), given.end() - 1)};
  selection.slices.resize(element_count(selection.shape));
  selection.shape.insert(selection.shape.end(), data.begin() + slice_axis, data.end());
  const std::int64_t per_batch = element_count(given, batch_axes, given.size() - 1);
  const Shape coordinates = to_vector<std::int64_t>(indices);
  auto next = coordinates.begin();
  for (std::int64_t i = 0; i < std::ssize(selection.slices); ++i) {
    std::int64_t slice = i / per_batch;
    for (std::int64_t axis = batch_axes; axis < slice_axis; ++axis) {
      slice = slice * data[axis] + resolve_index(*next++, data[axis]);
    }
    selection.slices[i] = slice;
  }
  return selection;
}

/// Each sample of a batch selects `count` consecutive entries on `axis`, from its own start.
Selection select_windows(const Shape& data, std::size_t axis, const Shape& starts, std::int64_t count, bool circular) {
  const std::int64_t length = data[axis];
  if (count > length) fail_input("an update of {} entries does not fit a cache of {}", count, length);
  Selection selection{.slice_length = element_count(data, axis + 1, data.size()), .shape = data};
  selection.shape[axis] = count;
  if (element_count(selection.shape) == 0) return selection;
  const std::int64_t rows_per_sample = element_count(data, 1, axis);
  for (std::int64_t row = 0; row < data[0] * rows_per_sample; ++row) {
    const std::int64_t start = starts[row / rows_per_sample];
    if (!circular && (start < 0 || start > length - count)) {
      fail_input("expected a write index from 0 to {}, found {}", length - count, start);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      selection.slices.push_back(row * length + (start % length + length + i) % length);
    }
  }
  return selection;
}

void gather(Call& call, const Selection& selection) {
  const Tensor& data = call.input(0);
  const std::int64_t count = element_count(data.shape()) / std::max<std::int64_t>(selection.slice_length, 1);
  const Tensor slices = data.reshaped({count, selection.slice_length});
  call.set_output(take_along(call, slices, 0, selection.slices).reshaped(selection.shape));
}

enum class Reduction { none, add, mul, max, min };

Reduction reduction_of(Setup& setup) {
  return setup.choice<Reduction>("reduction", {"none", "add", "mul", "max", "min"});
}

template <class T>
T reduced(Reduction reduction, T old, T update) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if (reduction == Reduction::add) return static_cast<T>(static_cast<Wrapping>(old) + update);
  if (reduction == Reduction::mul) {
    const Wrapping product = static_cast<Wrapping>(old) * update;
    return static_cast<T>(product);
  }
  return (reduction == Reduction::max ? update > old : update < old) || std::isnan(update) ? update : old;
}

/// Updates are applied in order, so without a reduction the last one for a place wins.
void scatter(Call& call, const Selection& selection, const Tensor& updates, Reduction reduction) {
  const Tensor& data = call.input(0);
  if (updates.type() != data.type() || updates.shape() != selection.shape) {
    fail_input("expected updates of {} {}, found {} {}", data.type(), shape_text(selection.shape), updates.type(),
               shape_text(updates.shape()));
  }
  Tensor& output = call.output_like(data);
  std::copy_n(data.bytes(), data.byte_size(), output.bytes());
  if (reduction == Reduction::none) {
    const std::size_t bytes = selection.slice_length * bytes_of(data.type());
    for (std::size_t i = 0; i < selection.slices.size(); ++i) {
      std::copy_n(updates.bytes() + i * bytes, bytes, output.bytes() + selection.slices[i] * bytes);
    }
    return;
  }
  visit_number_or_bool(data.type(), [&]<class T>() {
    const T* next = updates.values<T>().data();
    const std::span<T> values = output.values<T>();
    for (const std::int64_t slice : selection.slices) {
      for (T& value : values.subspan(slice * selection.slice_length, selection.slice_length)) {
        value = reduced(reduction, value, *next++);
      }
    }
  });
}

Operator gather_elements(Setup& setup) {
  return [axis = setup.integer("axis", 0)](Call& call) {
    gather(call, select_elements(call.input(0).shape(), call.input(1), axis));
  };
}

Operator gather_nd(Setup& setup) {
  return [batch_axes = setup.integer("batch_dims", 0)](Call& call) {
    gather(call, select_slices(call.input(0).shape(), call.input(1), batch_axes));
  };
}

Operator scatter_elements(Setup& setup) {
  return [axis = setup.integer("axis", 0), reduction = reduction_of(setup)](Call& call) {
    scatter(call, select_elements(call.input(0).shape(), call.input(1), axis), call.input(2), reduction);
  };
}

Operator scatter_nd(Setup& setup) {
  return [reduction = reduction_of(setup)](Call& call) {
    scatter(call, select_slices(call.input(0).shape(), call.input(1), 0), call.input(2), reduction);
  };
}

Operator tensor_scatter(Setup& setup) {
  return [given_axis = setup.integer("axis", -2),
          circular = setup.choice<bool>("mode", {"linear", "circular"})](Call& call) {
    const Shape& cache = call.input(0).shape();
    const Tensor& update = call.input(1);
    const std::size_t axis = resolve_axis(given_axis, cache.size());
    if (axis == 0) fail_input("the sequence axis cannot be the batch axis");
    if (update.rank() != cache.size())
      fail_input("expected an update of {} axes, found {}", cache.size(), update.rank());
    const Shape starts = call.optional_input(2) ? to_vector<std::int64_t>(call.input(2)) : Shape(cache[0], 0);
    if (std::ssize(starts) != cache[0]) fail_input("expected {} write indices, found {}", cache[0], starts.size());
    scatter(call, select_windows(cache, axis, starts, update.shape()[axis], circular), update, Reduction::none);
  };
}

constexpr OpEntry kGatherScatterOps[] = {
    {.op = "GatherElements", .create = gather_elements, .takes_half = true},
    {.op = "GatherND", .create = gather_nd, .takes_half = true},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {.op = "TensorScatter", .create = tensor_scatter, .takes_half = true},
};

}  // namespace

std::span<const OpEntry> gather_scatter_ops() { return kGatherScatterOps; }

}  // namespace qfuse::runtime
