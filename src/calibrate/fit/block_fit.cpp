#include "calibrate/fit/block_fit.h"

#include <numeric>

#include "calibrate/block_scales.h"
#include "calibrate/fit/gptq.h"
#include "calibrate/fit/moments.h"
#include "core/memory.h"
#include "ir/names.h"
#include "qdq/blocked.h"

namespace qfuse::calibrate {
namespace {

constexpr char kOfFloatRun = 'f', kOfQuantizedRun = 'q';

constexpr auto kIgnore = [](std::size_t /*sample*/, const Tensor& /*values*/) {};

/// What the product must give for the sum to be the float model's. Empty if the addend is broadcast.
std::vector<float> targets_of(const qdq::Layer& layer, const Tensor& sum, const Tensor& addend, std::size_t count) {
  if (sum.size() != count || addend.size() != count) return {};
  std::vector<float> targets(count);
  std::ranges::transform(sum.values<float>(), addend.values<float>(), targets.begin(), std::minus());
  const std::span<const float> bias = layer.bias ? layer.bias_values()->values<float>() : std::span<const float>();
  for (auto row = targets.begin(); !bias.empty() && row != targets.end(); row += std::ssize(bias))
    std::transform(row, row + std::ssize(bias), bias.begin(), row, std::minus());
  return targets;
}

/// A share of the median input's power, since a few channels may hold most of the mean.
std::vector<float> damping_of(const Moments& moments, std::span<const float> other_use) {
  // Faint correlations are those of the samples' own subjects, however many tokens show them.
  constexpr double kForOtherText = 0.5;
  const std::int64_t size = moments.gram.rows();
  std::vector<float> diagonal(size);
  for (std::int64_t i = 0; i < size; ++i) diagonal[i] = moments.gram[i][i];
  const double mean = std::reduce(diagonal.begin(), diagonal.end(), 0.0) / static_cast<double>(size);
  std::vector<float> damping = diagonal;
  if (!(mean > 1e-30)) return std::vector<float>(size, 1);
  std::ranges::nth_element(damping, damping.begin() + size / 2);
  const double usual = std::max<double>(damping[size / 2], mean / 100),
               share = kForOtherText +
                       static_cast<double>(size) / static_cast<double>(std::max<std::int64_t>(moments.tokens, 1));
  for (std::int64_t i = 0; i < size; ++i)
    damping[i] = static_cast<float>(share * usual + (other_use.empty() ? 0 : other_use[i] * mean));
  return damping;
}

}  // namespace

BlockFit::BlockFit(const ir::Model& model, std::span<const Spooled> samples, Spool& spool, const Engine& engine,
                   bool thorough)
    : context_(kernels::find_isa(engine.isa), engine.threads),
      thorough_(thorough),
      samples_(samples.size()),
      quantized_(model.clone()),
      twins_(ir::nodes_by_name(quantized_.graph())),
      adds_(model.graph()),
      float_run_(model, samples, spool, engine),
      quantized_run_(quantized_, samples, spool, engine) {
  for (const qdq::Layer& layer : qdq::find_layers(model.graph())) layers_.emplace(layer.name(), layer);
}

std::vector<float> BlockFit::observe(const std::string& name, std::span<const float> other_use) {
  const qdq::Layer &layer = layers_.at(name), *earlier = std::exchange(observed_, &layer);
  const std::optional<ir::Use> addend = adds_.addend_of(layer);
  const bool is_plain = !addend && other_use.empty();
  if (is_plain && is_plain_ && &earlier->input() == &layer.input()) return shares_;
  is_plain_ = is_plain;
  hessian_.reset();
  goal_ = {};

  const ir::Value* sum = addend ? addend->node->output() : nullptr;
  const ir::Value* drifted = addend ? &twin_of(*addend->node->input(addend->index)) : nullptr;
  if (addend) {
    float_run_.compute(*sum, kIgnore);
    quantized_run_.compute(*drifted, kIgnore);
  }
  const MatrixView weights = channels_of(layer.weight(), layer.layout.axis);
  Moments moments(context_, weights.columns, addend ? std::optional(weights) : std::nullopt);
  bool mends = addend.has_value();
  quantized_run_.compute(twin_of(layer.input()), [&](std::size_t sample, const Tensor& input) {
    const std::size_t count = input.size() / weights.columns * weights.rows;
    std::vector<float> targets;
    if (mends)
      targets = targets_of(layer, float_run_.stored(*sum, sample), quantized_run_.stored(*drifted, sample), count);
    mends &= targets.size() == count;
    targets.resize(addend ? count : 0);
    moments.add(input.values<float>(), targets, 2 * sample / samples_);
  });
  moments.finish();

  const std::vector<float> damping = damping_of(moments, other_use);
  hessian_ = std::make_unique<Hessian>(context_, moments.gram, damping, thorough_);
  shares_ = hessian_->pivots();
  for (std::int64_t i = 0; i < weights.columns; ++i) shares_[i] /= moments.gram[i][i] + damping[i];
  moments.gram = {};
  if (mends) goal_ = hessian_->goal(context_, moments.correlations[0], moments.correlations[1]);
  return shares_;
}

formats::PartedWeight BlockFit::fit(std::span<const formats::BlockPart> parts) {
  ensure(hessian_ != nullptr, "a layer was observed");
  const MatrixView weights = channels_of(observed_->weight(), observed_->layout.axis);
  std::vector<float> importances = hessian_->pivots();
  const float greatest = std::ranges::max(importances);
  for (float& importance : importances) importance /= greatest;
  formats::PartedWeight result;
  for (std::int64_t first = 0; const auto& [channels, format] : parts) {
    formats::BlockedWeight part = encode_blocks(context_, weights.row_block(first, channels), format, importances);
    fit_part(first, part);
    result.push_back(part.stored_like(observed_->weight()));
    first += channels;
  }
  return result;
}

void BlockFit::fit_part(std::int64_t first, formats::BlockedWeight& part) {
  constexpr std::int64_t kMostWeights = 1 << 22, kFewestChannels = 512;  // at once
  const MatrixView weights = channels_of(observed_->weight(), observed_->layout.axis);
  const std::int64_t depth = part.depth(), most = std::max(kMostWeights / depth, kFewestChannels);
  for (std::int64_t done = 0; done < part.channels(); done += most) {
    const std::int64_t count = std::min(most, part.channels() - done);
    const Grid grid = grid_of(part, done, count);
    const Matrix integers =
        gptq(context_, *hessian_, weights.row_block(first + done, count), grid,
             goal_.rows() > 0 ? Matrix(goal_.view().block(0, first + done, depth, count)) : Matrix(depth, count));
    context_.parallel_for(count, 4 * depth, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t channel = begin; channel < end; ++channel) {
        for (std::int64_t block = 0, i = 0; i < depth; ++block) {
          const float low = grid.low[block][channel];
          for (; i < std::min((block + 1) * grid.block_size, depth); ++i)
            part.set_code(done + channel, i, static_cast<std::int32_t>(integers[channel][i] - low));
        }
      }
    });
  }
}

void BlockFit::replace(const std::string& layer, const formats::PartedWeight& weight) {
  qdq::insert_packed(quantized_, *twins_.at(layer), weight);
  release_pages(layers_.at(layer).weight());
}

BlockFit::State BlockFit::state_before(const std::string& layer) {
  quantized_run_.compute(twin_of(layers_.at(layer).input()), kIgnore);
  State state;
  for (auto& [name, tensor] : float_run_.state()) state[kOfFloatRun + name] = tensor;
  for (auto& [name, tensor] : quantized_run_.state()) state[kOfQuantizedRun + name] = tensor;
  return state;
}

void BlockFit::restore(const State& state) {
  State of_float, of_quantized;
  for (const auto& [name, tensor] : state) (name[0] == kOfFloatRun ? of_float : of_quantized)[name.substr(1)] = tensor;
  float_run_.restore(of_float);
  quantized_run_.restore(of_quantized);
}

}  // namespace qfuse::calibrate
