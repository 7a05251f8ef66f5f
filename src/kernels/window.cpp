#include "kernels/window.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/shape.h"

namespace qfuse::kernels {
namespace {

std::int64_t padded_length(const WindowAxis& axis) {
  const std::int64_t reach = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
  return std::max(reach, axis.pad_begin + axis.input);
}

void fill(std::byte* to, std::int64_t size, std::uint32_t pattern) {
  if (pattern == (pattern & 0xff) * 0x01010101) {
    std::memset(to, static_cast<int>(pattern & 0xff), size);
  } else {
    for (std::int64_t i = 0; i < size; i += 4) std::memcpy(to + i, &pattern, 4);
  }
}

void copy(const std::byte* from, std::int64_t size, bool flip_sign, std::byte* to) {
  if (flip_sign) {
    std::transform(from, from + size, to, [](std::byte value) { return value ^ std::byte{0x80}; });
  } else {
    std::memcpy(to, from, size);
  }
}

}  // namespace

std::int64_t Window::output_pixels() const {
  std::int64_t count = batch;
  for (const WindowAxis& axis : axes) count *= axis.output;
  return count;
}

std::int64_t Window::taps() const {
  std::int64_t count = 1;
  for (const WindowAxis& axis : axes) count *= axis.kernel;
  return count;
}

PaddedImage::PaddedImage(Context& context, const Window& window, const Source& source)
    : window_(window),
      strides_(window.axes.size() + 1, source.pixel_bytes),
      source_strides_(strides_),
      origin_(source.pixels) {
  for (std::size_t axis = window.axes.size(); axis-- > 0;) {
    strides_[axis] = element_count(std::array{strides_[axis + 1], padded_length(window.axes[axis])});
    source_strides_[axis] = source_strides_[axis + 1] * window.axes[axis].input;
  }
  is_dense_ = std::ranges::all_of(
      window.axes, [](const WindowAxis& axis) { return axis.stride == 1 && axis.output == padded_length(axis); });
  if (strides_ == source_strides_ && !source.flip_sign && !source.overread) return;

  const std::int64_t sizes[] = {window.batch, strides_[0]};
  std::byte* const padded = context.scratch(element_count(sizes) + 2 * std::size_t{kOverreadBytes}) + kOverreadBytes;
  origin_ = padded;
  if (window.axes.empty()) {
    copy(source.pixels, window.batch * source.pixel_bytes, source.flip_sign, padded);
    return;
  }
  const std::int64_t lines = padded_length(window.axes[0]);
  context.parallel_for(window.batch * lines, strides_[1] / 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t image = begin / lines; image * lines < end; ++image) {
      copy_slab(source, 0, source.pixels + image * source_strides_[0], padded + image * strides_[0],
                std::max<std::int64_t>(begin - image * lines, 0), std::min(end - image * lines, lines));
    }
  });
}

/// Writes the padded indices from `begin` up to `end` on `axis`.
void PaddedImage::copy_slab(const Source& source, std::size_t axis, const std::byte* from, std::byte* to,
                            std::int64_t begin, std::int64_t end) const {
  const std::int64_t pad = window_.axes[axis].pad_begin, stride = strides_[axis + 1];
  const std::int64_t first = std::clamp(pad, begin, end), last = std::clamp(pad + window_.axes[axis].input, begin, end);
  fill(to + begin * stride, (first - begin) * stride, source.fill);
  fill(to + last * stride, (end - last) * stride, source.fill);
  if (first == last) return;
  if (stride == source_strides_[axis + 1]) {
    return copy(from + (first - pad) * stride, (last - first) * stride, source.flip_sign, to + first * stride);
  }
  for (std::int64_t index = first; index < last; ++index) {
    copy_slab(source, axis + 1, from + (index - pad) * source_strides_[axis + 1], to + index * stride, 0,
              padded_length(window_.axes[axis + 1]));
  }
}

std::vector<std::ptrdiff_t> PaddedImage::tap_offsets() const {
  std::vector<std::ptrdiff_t> offsets;
  offsets.reserve(window_.taps());
  offsets.push_back(0);
  for (std::size_t axis = window_.axes.size(); axis-- > 0;) {
    const std::size_t inner = offsets.size();
    for (std::int64_t tap = 1; tap < window_.axes[axis].kernel; ++tap) {
      const std::ptrdiff_t shift = tap * window_.axes[axis].dilation * strides_[axis + 1];
      for (std::size_t i = 0; i < inner; ++i) offsets.push_back(offsets[i] + shift);
    }
  }
  return offsets;
}

void PaddedImage::locate(std::int64_t first, int count, const std::byte** windows) const {
  const auto& axes = window_.axes;
  if (is_dense_) {
    const std::int64_t step = strides_.back();
    const std::byte* const start = origin_ + first * step;
    for (std::int64_t i = 0, at = 0; i < count; ++i, at += step) windows[i] = start + at;
    return;
  }
  const std::int64_t line = axes.empty() ? window_.batch : axes.back().output;
  const std::int64_t step = strides_.back() * (axes.empty() ? 1 : axes.back().stride);
  for (int done = 0; done < count;) {
    std::int64_t index = first + done, offset = 0;
    const std::int64_t left_in_line = line - index % line;
    for (std::size_t axis = axes.size(); axis-- > 0; index /= axes[axis].output) {
      offset += index % axes[axis].output * axes[axis].stride * strides_[axis + 1];
    }
    offset += index * strides_[0];
    const auto run = static_cast<int>(std::min<std::int64_t>(left_in_line, count - done));
    const std::byte* const start = origin_ + offset;
    for (std::int64_t i = 0, at = 0; i < run; ++i, at += step) windows[done + i] = start + at;
    done += run;
  }
}

}  // namespace qfuse::kernels
