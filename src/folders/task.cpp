#include "folders/task.h"

#include "core/convert.h"
#include "core/noise.h"
#include "folders/amounts.h"
#include "metrics/embeddings.h"
#include "metrics/errors.h"

namespace qfuse::folders {
namespace {

/// From the most finished to the least.
const char* embedding_output(const GraphRole& role) {
  for (const char* name : {"sentence_embedding", "text_embeds", "image_embeds", kHiddenStates, "token_embeddings"}) {
    if (role.gives(name)) return name;
  }
  return nullptr;
}

/// As sentence-transformers reads it.
metrics::Pooling pooling_of(const Folder& folder) {
  const Json config = read_config(folder, "1_Pooling/config.json");
  const auto is_set = [&](const char* flag, const char* mode) {
    return config.value(flag, Json()) == true || config.value("pooling_mode", Json()) == mode;
  };
  if (is_set("pooling_mode_cls_token", "cls")) return metrics::Pooling::first;
  return is_set("pooling_mode_lasttoken", "lasttoken") ? metrics::Pooling::last : metrics::Pooling::mean;
}

}  // namespace

const GraphRole* embedder_of(const Layout& layout) {
  const GraphRole& entry = layout.entry();
  return !layout.whole && !entry.gives(kLogits) && embedding_output(entry) ? &entry : nullptr;
}

TaskError TaskJudge::measure(GraphFor candidate, std::span<const std::size_t> samples,
                             std::size_t enough_tokens) const {
  if (layout_.whole) return measure_generation(candidate, samples, enough_tokens);
  const GraphRole* embedder = embedder_of(layout_);
  return embedder && !corpus_.missing_input(*embedder) ? measure_embeddings(*embedder, candidate, samples)
                                                       : TaskError{};
}

TaskError TaskJudge::measure_generation(GraphFor candidate, std::span<const std::size_t> samples,
                                        std::size_t enough_tokens) const {
  Generator expected = corpus_.float_generator(), found(layout_, candidate, run_);
  GenerationError error;
  std::size_t done = 0;
  for (; done < samples.size() && error.tokens < enough_tokens; ++done) {
    if (progress_) progress_("Measuring", done, samples.size());
    const Sample inputs = corpus_.inputs(samples[done]);
    for (Generator* generator : {&expected, &found}) generator->start(generator->encode(inputs));
    const std::span<const std::int64_t> tokens = corpus_.tokens(samples[done]);
    const bool is_prompt = !layout_.encoder;
    const std::size_t end = is_prompt ? tokens.size() : tokens.size() - 1;
    // Without a cache, steps would show nothing new.
    const std::size_t steps = !layout_.later ? 0 : is_prompt ? amounts::kMeasuredSteps : end;
    for (std::size_t first = 0, count = end > steps ? end - steps : 1; first < end; first += std::exchange(count, 1)) {
      const Tensor next = token_row(tokens.subspan(first, count));
      const Tensor reference = expected.step(next), logits = found.step(next);
      const std::vector<std::int64_t> choices = metrics::top_classes(reference), own = metrics::top_classes(logits);
      error.divergence += metrics::kl_divergence(reference, logits) * static_cast<double>(choices.size());
      for (std::size_t i = 0; i < choices.size(); ++i) error.equal_tokens += choices[i] == own[i] ? 100 : 0;
      error.tokens += choices.size();
    }
  }
  for (double* sum : {&error.divergence, &error.equal_tokens}) *sum /= static_cast<double>(error.tokens);
  return {.samples = done, .generation = error};
}

TaskError TaskJudge::measure_embeddings(const GraphRole& role, GraphFor candidate,
                                        std::span<const std::size_t> samples) const {
  Runner expected(reference_.graph(role.file), run_), found(candidate(role), run_);
  const char* output = embedding_output(role);
  const metrics::Pooling pooling = pooling_of(reference_);
  metrics::EmbeddingPairs pairs;
  const std::set<std::size_t> queries(samples.begin(), samples.end());
  for (std::size_t index = 0; index < corpus_.size(); ++index) {
    const Sample inputs = corpus_.inputs(index);
    const Tensor* mask = inputs.contains(kMask) ? &inputs.at(kMask) : nullptr;
    pairs.add(metrics::pooled(expected.run(inputs).at(output), mask, pooling),
              metrics::pooled(found.run(inputs).at(output), mask, pooling), queries.contains(index));
    if (progress_) progress_("Measuring", index + 1, corpus_.size());
  }
  return {.samples = samples.size(), .embedding = pairs.error(amounts::kNeighbours)};
}

ShownTokens TaskJudge::generate_shown(GraphFor candidate) const {
  Generator expected = corpus_.float_generator(), found(layout_, candidate, run_);
  const GenerationRules rules(reference_);
  const std::size_t count = std::min(amounts::kShownTexts, corpus_.size());
  ShownTokens shown;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t index = spread_place(0, i, count, corpus_.size());
    shown.samples.push_back(corpus_.name(index));
    const Sample inputs = corpus_.inputs(index);
    Tokens prompt = corpus_.tokens(index);
    prompt.resize(layout_.encoder ? 1 : std::min(amounts::kShownTokens, (prompt.size() + 1) / 2));
    shown.tokens.push_back(inputs.contains(kTokens) ? to_vector<std::int64_t>(inputs.at(kTokens)) : prompt);
    for (Generator* generator : {&expected, &found}) {
      const std::size_t most = layout_.encoder ? amounts::kGeneratedTokens : amounts::kShownTokens;
      const Tokens tokens = generator->generate(generator->encode(inputs), prompt, most, rules);
      shown.tokens.emplace_back(tokens.begin() + std::ssize(prompt), tokens.end());
    }
    if (progress_) progress_("Generating", i + 1, count);
  }
  return shown;
}

std::vector<GeneratedTexts> decoded(const Folder& folder, const ShownTokens& shown) {
  const Json answer = Reader("decode", {FolderAccess::contents(folder).root.string()}, shown.tokens, {}).receive();
  const auto words = answer.at("texts").get<std::vector<std::string>>();
  std::vector<GeneratedTexts> texts;
  texts.reserve(shown.samples.size());
  for (std::size_t i = 0; i < shown.samples.size(); ++i)
    texts.push_back({shown.samples[i], words.at(3 * i), words.at(3 * i + 1), words.at(3 * i + 2)});
  return texts;
}

}  // namespace qfuse::folders
