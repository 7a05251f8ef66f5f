#include "harness/charts.h"

#include <cmath>

#include "core/error.h"
#include "harness/html.h"

namespace qfuse::harness {
namespace {

constexpr double kLeft = 52, kRight = 1160, kTop = 10, kBottom = 170, kShareTop = 196, kShareBottom = 250;

/// Whole tens of dB that hold the layers' figures, short of the extremes that would flatten the rest.
struct DecibelAxis {
  explicit DecibelAxis(const std::vector<LayerError>& layers) {
    for (const LayerError& layer : layers) {
      for (const double value : {layer.local_sqnr_db, layer.accumulated_sqnr_db}) {
        low = std::min(low, std::max(-20.0, std::floor(value / 10) * 10));
        if (std::isfinite(value)) high = std::max(high, std::min(60.0, std::ceil(value / 10) * 10));
      }
    }
  }

  double y(double sqnr_db) const {
    return kBottom - (std::clamp(sqnr_db, low, high) - low) / (high - low) * (kBottom - kTop);
  }

  double low = 20, high = 40;
};

std::string grid_line(double y, const std::string& label) {
  return text(R"(<path class="grid" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", kLeft, y,
              kRight, kLeft - 6, y + 4, label);
}

}  // namespace

std::string depth_chart(const std::vector<LayerError>& layers, std::string_view id_prefix) {
  const DecibelAxis axis(layers);
  const double step = (kRight - kLeft) / static_cast<double>(layers.size());
  const double most =
      std::max(1.0, std::ceil(std::ranges::max(layers, {}, &LayerError::damage_percent).damage_percent));
  std::string grid = grid_line(kShareTop, text("{}%", most)) + grid_line(kShareBottom, "0%");
  for (int level = static_cast<int>(axis.low); level <= axis.high; level += 10)
    grid += grid_line(axis.y(level), text("{} dB", level));

  std::string accumulated, local, shares, spots;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const LayerError& layer = layers[i];
    const double x = kLeft + (static_cast<double>(i) + 0.5) * step;
    accumulated += text("{}{:.1f} {:.1f}", i == 0 ? 'M' : 'L', x, axis.y(layer.accumulated_sqnr_db));
    local += text("M{:.1f} {:.1f}h0", x, axis.y(layer.local_sqnr_db));
    shares += text("M{:.1f} {}v{:.1f}", x, kShareBottom, (kShareTop - kShareBottom) * layer.damage_percent / most);
    spots += text(R"(<a href="#{}{}" tabindex="-1"><rect class="spot" x="{:.1f}" width="{:.2f}" height="{}">)"
                  "<title>{}&#10;local {}, accumulated {}, {:.1f}% of the damage</title></rect></a>\n",
                  id_prefix, i, x - step / 2, step, kShareBottom, escaped(layer.name), decibels(layer.local_sqnr_db),
                  decibels(layer.accumulated_sqnr_db), layer.damage_percent);
  }
  return text(R"(<div class="scroll"><svg class="chart" viewBox="0 0 {} 270" aria-label="Error along the network">{})"
              R"(<path class="local" stroke-width="{:.1f}" d="{}"/><path class="accumulated" d="{}"/>)"
              R"(<path class="share" stroke-width="{:.1f}" d="{}"/><text x="{}" y="266">input</text>)"
              R"(<text x="{}" y="266" text-anchor="end">output</text>{}</svg></div>)",
              kRight + 4, grid, std::clamp(step, 3.0, 8.0), local, accumulated, std::clamp(step * 0.7, 2.0, 24.0),
              shares, kLeft, kRight, spots);
}

std::string size_chart(const std::vector<SizePoint>& points, std::string_view error_name) {
  constexpr double kFloor = 250, kLabelRoom = 200;
  const auto [smallest, largest] = std::ranges::minmax(points, {}, &SizePoint::megabytes);
  const auto [best, worst] = std::ranges::minmax(points, {}, &SizePoint::error);
  const int low = static_cast<int>(std::floor(std::log10(best.error)));
  const int high = static_cast<int>(std::floor(std::log10(worst.error))) + 1;
  const double margin = std::max((largest.megabytes - smallest.megabytes) / 10, largest.megabytes / 100);
  const auto x_of = [&](double megabytes) {
    const double span = largest.megabytes - smallest.megabytes + 2 * margin;
    return kLeft + (megabytes - smallest.megabytes + margin) / span * (kRight - kLabelRoom - kLeft);
  };
  const auto y_of = [&](double exponent) { return kFloor - (exponent - low) / (high - low) * (kFloor - kTop); };
  std::string marks;
  for (int exponent = low; exponent <= high; ++exponent)
    marks += grid_line(y_of(exponent), text("{:g}", std::pow(10, exponent)));
  for (const auto& [name, megabytes, error, index] : points) {
    const double x = x_of(megabytes), y = y_of(std::log10(error));
    marks += text(
        R"(<path class="grid" d="M{0:.1f} {1:.1f}V{2}"/><text x="{0:.1f}" y="266" text-anchor="middle">{3:.4g}</text>)"
        R"(<a href="#model{4}"><path class="local" stroke-width="10" d="M{0:.1f} {1:.1f}h0"/>)"
        R"(<text x="{5:.1f}" y="{1:.1f}">{6}: {7:.3g}</text></a>)"
        "\n",
        x, y, kFloor, megabytes, index, x + 9, escaped(name), error);
  }
  return text(R"(<div class="scroll"><svg class="chart" viewBox="0 0 {} 270" aria-label="{} against size">{})"
              R"(<text x="{}" y="266" text-anchor="end">MB</text></svg></div>)",
              kRight + 4, error_name, marks, kRight);
}

std::string histogram_chart(const TensorRange& range) {
  constexpr int kHeight = 40;
  if (range.histogram.empty()) return "";
  const auto bins = static_cast<long>(range.histogram.size());
  const auto position = [&](double value) {
    return std::lround((value - range.histogram_min) / (range.histogram_max - range.histogram_min) *
                       static_cast<double>(bins));
  };
  const long first = position(range.min), last = position(range.max);
  const double tallest = std::log(2 + static_cast<double>(std::ranges::max(range.histogram)));
  const auto outline = [&](long begin, long end) {
    std::string path = text("M{} {}", begin, kHeight);
    for (long bin = begin; bin < end; ++bin) {
      const double height = std::log1p(static_cast<double>(range.histogram[bin])) / tallest * kHeight;
      path += text("V{}h1", kHeight - std::lround(height));
    }
    return path + text("V{}z", kHeight);
  };
  return text(
      R"(<svg class="histogram" viewBox="0 0 {0} {1}" preserveAspectRatio="none"><title>{2:.4g} to {3:.4g}</title>)"
      R"(<rect x="{4}" width="{5}" height="{1}"/><path class="kept" d="{6}"/><path class="clipped" d="{7}"/>)"
      R"(<path class="limits" d="M{4} 0v{1}m{5} 0V0"/></svg>)",
      bins, kHeight, range.min, range.max, first, last - first, outline(first, last),
      outline(0, first) + outline(last, bins));
}

}  // namespace qfuse::harness
