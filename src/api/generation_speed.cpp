#include <chrono>

#include "core/noise.h"
#include "folders/corpus.h"
#include "options/check.h"

namespace qfuse {
namespace {

constexpr std::size_t kUsualPrompt = 256, kTimedSteps = 32;

/// Milliseconds.
class Timings {
 public:
  template <class Work>
  auto time(Work work) {
    const auto start = std::chrono::steady_clock::now();
    auto result = work();
    times_.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
    return result;
  }

  double median() {
    std::ranges::sort(times_);
    return times_[times_.size() / 2];
  }

 private:
  std::vector<double> times_;
};

std::size_t prompt_length(const folders::Layout& layout, const folders::GenerationRules& rules,
                          std::optional<std::size_t> given) {
  if (layout.encoder && given) fail_input("prompt-tokens: behind an encoder, the sample is the prompt");
  if (layout.encoder) return 1;
  const std::size_t room = std::clamp<std::size_t>(rules.longest, 2, INT32_MAX);
  if (given && (*given == 0 || *given >= room))
    fail_input("prompt-tokens: expected 1 to {}, found {}", room - 1, *given);
  return given.value_or(std::min(kUsualPrompt, room / 2));
}

}  // namespace

GenerationSpeed time_generation(const Folder& folder, DataSource* data, const GenerationSpeedOptions& options) {
  options::check(options.run);
  const folders::Layout& layout = folders::layout_of(folder);
  const std::string& name = FolderAccess::contents(folder).name;
  if (!layout.first)
    fail_input("{}: it holds no generator, so time one of its graphs, such as {}", name, layout.entry().file);
  if (layout.encoder && !data) fail_input("{}: its encoder needs data", name);
  if (!layout.encoder && data) fail_input("{}: a decoder alone is as fast on any text, and takes no data", name);
  const folders::GenerationRules rules(folder);
  const std::size_t prompt = prompt_length(layout, rules, options.prompt_tokens);
  const Sample inputs = data ? folders::Corpus(folder, layout, *data, options.run, {}).inputs(0) : Sample{};

  const auto graph_for = [&](const folders::GraphRole& role) { return folder.graph(role.file); };
  folders::Generator generator(layout, graph_for, options.run, /*keeps_all_weights=*/true);
  generator.start(generator.encode(inputs));
  const auto words = static_cast<std::uint64_t>(generator.step(folders::token_row(folders::Tokens{0})).shape()[2]);
  folders::Tokens tokens(std::clamp(rules.longest, prompt + 1, prompt + kTimedSteps));
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<std::int64_t>(scrambled(0, i) % words);

  Timings encodings, prompts, steps;
  const auto generate = [&] {
    const auto step = [&](std::size_t first, std::size_t count) {
      return generator.step(folders::token_row(std::span(tokens).subspan(first, count)));
    };
    generator.start(encodings.time([&] { return generator.encode(inputs); }));
    prompts.time([&] { return step(0, prompt); });
    for (std::size_t next = prompt; next < tokens.size(); ++next) steps.time([&] { return step(next, 1); });
  };
  generate();
  encodings = prompts = steps = {};
  std::size_t runs = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(options.seconds);
  for (; runs < 2 || std::chrono::steady_clock::now() < deadline; ++runs) generate();
  return {layout.encoder ? std::optional(encodings.median()) : std::nullopt,
          prompt,
          prompts.median(),
          steps.median(),
          runs,
          std::string(generator.kernels().isa().name),
          generator.kernels().threads()};
}

}  // namespace qfuse
