#include "folders/feed.h"

#include <numeric>

#include "core/planes.h"
#include "core/shape.h"
#include "data/samples.h"
#include "folders/layout.h"
#include "io/model_access.h"
#include "ir/patterns.h"
#include "prepare/copies.h"

namespace qfuse::folders {
namespace {

constexpr char kTypes[] = "token_type_ids", kPositions[] = "position_ids", kCachePositions[] = "cache_position",
               kPixelMask[] = "pixel_mask";

Tensor filled(Shape shape, std::int64_t value) {
  Tensor tensor(ElementType::int64, std::move(shape));
  std::ranges::fill(tensor.values<std::int64_t>(), value);
  return tensor;
}

/// The batch and the length of the tokens, or of audio's values or frames.
std::optional<Shape> sequences_in(const Sample& offered) {
  for (const char* name : {kTokens, "input_values", "input_features"}) {
    const auto found = offered.find(name);
    if (found != offered.end() && found->second.rank() >= 2)
      return Shape(found->second.shape().begin(), found->second.shape().begin() + 2);
  }
  return std::nullopt;
}

/// All ones, in the picture's size where the graph fixes no other.
Tensor pixel_mask(const ir::Value& input, Shape picture) {
  picture.erase(picture.begin() + 1);
  const std::vector<ir::Dim> dims = input.type.shape.value_or(std::vector<ir::Dim>{});
  for (std::size_t axis = 0; axis < std::min(dims.size(), picture.size()); ++axis)
    picture[axis] = dims[axis].size.value_or(picture[axis]);
  return filled(picture, 1);
}

std::optional<Tensor> derived(const ir::Value& input, const Sample& offered, std::int64_t seen) {
  const std::string& name = input.name();
  const auto pixels = offered.find("pixel_values");
  if (name == kPixelMask && pixels != offered.end() && pixels->second.rank() > 1)
    return pixel_mask(input, pixels->second.shape());
  const std::optional<Shape> shape = sequences_in(offered);
  if (!shape) return std::nullopt;
  const std::int64_t rows = (*shape)[0], length = (*shape)[1];
  if (name == kMask) return filled({rows, seen + length}, 1);
  if (name == kTypes) return filled(*shape, 0);
  if (name != kPositions && name != kCachePositions) return std::nullopt;
  Tensor positions(ElementType::int64, name == kPositions ? *shape : Shape{length});
  const std::span<std::int64_t> values = positions.values<std::int64_t>();
  for (auto row = values.begin(); row != values.end(); row += length) std::iota(row, row + length, seen);
  return positions;
}

/// GroupQueryAttention is told how much of its past is filled. No other reader could tell that from the shape.
std::map<std::size_t, std::size_t> roomy_pasts(const ir::Graph& graph) {
  std::map<std::size_t, std::size_t> pasts;
  for (std::size_t index = 0; index < graph.inputs().size(); ++index) {
    const ir::Value& past = *graph.inputs()[index];
    const ir::Node* reader = past.sole_consumer();
    if (!reader || !reader->is("GroupQueryAttention", ir::kMicrosoft) || past.type.element != ElementType::float32)
      continue;
    const std::optional<ir::CacheUse> cache = ir::match_cache(past.uses()[0]);
    const auto output = std::ranges::find(graph.outputs(), cache ? cache->present : nullptr);
    if (output != graph.outputs().end()) pasts[output - graph.outputs().begin()] = index;
  }
  return pasts;
}

/// For a cache of [batch, head, token, size].
Tensor with_room(const Tensor& past, std::int64_t tokens) {
  constexpr std::int64_t kGrowth = 64;
  Shape shape = past.shape();
  if (shape.size() != 4 || shape[2] >= tokens) return past;
  const std::int64_t filled_bytes = std::exchange(shape[2], round_up(tokens, kGrowth)) * shape[3] * 4;
  Tensor roomy(past.type(), shape);
  copy_rows(past.bytes(), filled_bytes, roomy.bytes(), shape[2] * shape[3] * 4, filled_bytes, shape[0] * shape[1]);
  return roomy;
}

}  // namespace

bool is_past(const std::string& input) { return input.starts_with("past"); }

bool is_derived(const std::string& input) {
  return input == kMask || input == kTypes || input == kPositions || input == kCachePositions || input == kPixelMask;
}

Sample feed(const ir::Graph& graph, const Sample& offered, std::int64_t seen) {
  Sample sample;
  for (const ir::Value* input : graph.inputs()) {
    if (const auto found = offered.find(input->name()); found != offered.end()) {
      sample.insert(*found);
    } else if (const std::optional<Tensor> tensor = derived(*input, offered, seen)) {
      sample[input->name()] = *tensor;
    }
  }
  return sample;
}

Runner::Runner(const Model& model, const RunOptions& options, bool keeps_all_weights)
    : model_(model),
      executor_(on_model(model,
                         [&] {
                           return runtime::Executor(prepare::executable(ModelAccess::ir(model)),
                                                    {options.isa, options.threads, {}, keeps_all_weights});
                         })),
      roomy_pasts_(roomy_pasts(graph())) {}

const ir::Graph& Runner::graph() const { return ModelAccess::ir(model_).graph(); }

Sample Runner::run(const Sample& offered, std::int64_t seen) {
  return on_model(model_, [&] {
    return data::name_outputs(graph(), executor_.run(data::fit_sample(graph(), feed(graph(), offered, seen))));
  });
}

Sample Runner::step(const Sample& offered, std::int64_t seen) {
  return on_model(model_, [&] {
    std::vector<Tensor> inputs = data::fit_sample(graph(), feed(graph(), offered, seen));
    if (seen == 0 || roomy_pasts_.empty()) return data::name_outputs(graph(), executor_.run_in_place(inputs));
    std::vector<Tensor> outputs(graph().outputs().size());
    for (const auto& [output, input] : roomy_pasts_)
      outputs[output] = inputs[input] = with_room(inputs[input], seen + offered.at(kTokens).shape().back());
    executor_.run_into(inputs, [&](std::size_t index, ElementType type, const Shape& shape) {
      const bool fits = outputs[index].type() == type && outputs[index].shape() == shape;
      return fits ? outputs[index] : outputs[index] = Tensor(type, shape);
    });
    return data::name_outputs(graph(), outputs);
  });
}

}  // namespace qfuse::folders
