#include "folders/generator.h"

#include "core/convert.h"
#include "core/noise.h"
#include "core/rows.h"
#include "core/shape.h"
#include "core/strided.h"
#include "folders/amounts.h"
#include "metrics/errors.h"

namespace qfuse::folders {
namespace {

/// "past_key_values.3.key" and "present.3.key" agree from their first digit on, and so do "past_3" and "present_3".
std::string_view layer_part(std::string_view name) {
  return name.substr(std::min(name.find_first_of("0123456789"), name.size()));
}

std::span<const float> last_logits(const Tensor& logits, std::int64_t row) {
  const std::int64_t words = logits.shape()[2];
  return logits.values<float>().subspan(((row + 1) * logits.shape()[1] - 1) * words, words);
}

std::int64_t draw(std::span<const float> logits, std::uint64_t bits) {
  const double total = metrics::log_sum_exp(logits);
  double left = static_cast<double>(bits >> 11) * 0x1p-53;
  for (std::size_t token = 0; token + 1 < logits.size(); ++token) {
    left -= std::exp(static_cast<float>(logits[token] - total));
    if (left < 0) return static_cast<std::int64_t>(token);
  }
  return std::ssize(logits) - 1;
}

}  // namespace

Tensor token_row(std::span<const std::int64_t> tokens) {
  return Tensor::of<std::int64_t>({1, std::ssize(tokens)}, {tokens.begin(), tokens.end()});
}

GenerationRules::GenerationRules(const Folder& folder) {
  // The later ones win. A model of two parts keeps its decoder's settings one level down.
  const Json model = read_config(folder, "config.json");
  Json config = Json::object();
  for (const Json& part : {read_config(folder, "genai_config.json").value("model", Json()),
                           model.value("decoder", Json()), model, read_config(folder, "generation_config.json")}) {
    for (const auto& item : part.items()) {
      if (!item.value().is_null()) config[item.key()] = item.value();
    }
  }
  start = integer_at(config, "/decoder_start_token_id");
  beginning = integer_at(config, "/bos_token_id");
  for (const Json& end : config.value("eos_token_id", Json())) {
    if (end.is_number_integer()) ends.insert(end.get<std::int64_t>());
  }
  if (const auto token = integer_at(config, "/forced_bos_token_id")) forced[1] = *token;
  std::size_t prompt_end = 1;
  for (const Json& pair : config.value("forced_decoder_ids", Json())) {
    const auto position = integer_at(pair, "/0"), token = integer_at(pair, "/1");
    if (position && token) forced[*position] = *token;
    prompt_end = std::max<std::size_t>(prompt_end, position.value_or(0) + 1);
  }
  const auto untimed = integer_at(config, "/no_timestamps_token_id");
  if (untimed && (forced.empty() || forced.rbegin()->second != *untimed)) forced[prompt_end] = *untimed;
  for (const char* key : {"/max_target_positions", "/max_position_embeddings", "/n_positions", "/context_length"})
    longest = std::min<std::size_t>(longest, integer_at(config, key).value_or(INT64_MAX));
}

Generator::Generator(const Layout& layout, GraphFor graph_for, const RunOptions& options, bool keeps_all_weights)
    : has_cache_(layout.later) {
  if (layout.encoder) encoder_ = std::make_unique<Runner>(graph_for(*layout.encoder), options, keeps_all_weights);
  first_ = std::make_unique<Runner>(graph_for(*layout.first), options, keeps_all_weights);
  if (layout.later && layout.later != layout.first)
    later_ = std::make_unique<Runner>(graph_for(*layout.later), options, keeps_all_weights);
}

Sample Generator::encode(const Sample& inputs) {
  if (!encoder_) return {};
  const Tensor states = encoder_->run(inputs).at(kHiddenStates);
  if (states.rank() != 3) fail_input("expected \"{}\" to have 3 axes, found {}", kHiddenStates, states.rank());
  const Shape positions{states.shape()[0], states.shape()[1]};
  const auto mask = inputs.find(kMask);
  if (mask != inputs.end() && mask->second.shape() == positions)
    return {{kEncoderStates, states}, {kEncoderMask, mask->second}};
  return {{kEncoderStates, states}, {kEncoderMask, Tensor::of(positions, Tokens(element_count(positions), 1))}};
}

void Generator::start(Sample encoded) {
  state_ = std::move(encoded);
  seen_ = 0;
  texts_.clear();
}

Tensor Generator::step(const Tensor& tokens) {
  Runner& runner = seen_ > 0 && later_ ? *later_ : *first_;
  const std::int64_t rows = tokens.shape()[0], length = tokens.shape()[1];
  state_[kTokens] = has_cache_ ? tokens : with_earlier(tokens);
  const Sample outputs = runner.step(state_, has_cache_ ? seen_ : 0);
  seen_ += length;
  std::map<std::string_view, const Tensor*> presents;
  for (const auto& [name, tensor] : outputs) {
    // A merged decoder gives the encoder's keys in its first step, and empty ones later.
    if (name.starts_with("present") && tensor.size() > 0) presents[layer_part(name)] = &tensor;
  }
  for (const ir::Value* input : (later_ ? *later_ : *first_).graph().inputs()) {
    const auto present = is_past(input->name()) ? presents.find(layer_part(input->name())) : presents.end();
    if (present != presents.end()) state_[input->name()] = *present->second;
  }

  Tensor logits = converted(outputs.at(kLogits), ElementType::float32);
  if (logits.rank() != 3 || logits.size() == 0 || logits.shape()[0] != rows)
    fail_input("expected \"{}\" for each of {} rows of tokens, found {}", kLogits, rows, shape_text(logits.shape()));
  if (logits.shape()[1] <= length) return logits;
  Tensor latest(ElementType::float32, {rows, length, logits.shape()[2]});
  copy_strided(logits, (logits.shape()[1] - length) * logits.shape()[2], strides_of(logits.shape()), latest);
  return latest;
}

Tensor Generator::with_earlier(const Tensor& tokens) {
  texts_.resize(tokens.shape()[0]);
  std::vector<Tensor> rows;
  for (Tokens& tokens_so_far : texts_) {
    std::ranges::copy(copy_row(tokens, std::ssize(rows)).values<std::int64_t>(), std::back_inserter(tokens_so_far));
    rows.push_back(token_row(tokens_so_far));
  }
  return join_rows(rows);
}

std::size_t Generator::state_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : state_) bytes += tensor.byte_size();
  return bytes;
}

Sample Generator::inputs_for(const ir::Graph& graph, const Tensor& tokens) const {
  Sample offered = state_;
  offered[kTokens] = tokens;
  return feed(graph, offered, seen_);
}

Tokens Generator::generate(Sample encoded, Tokens prompt, std::size_t most, const GenerationRules& rules) {
  start(std::move(encoded));
  Tokens tokens = std::move(prompt);
  const std::size_t end = std::min(tokens.size() + most, rules.longest);
  for (std::size_t fed = 0; tokens.size() < end;) {
    const Tensor logits = step(token_row(std::span(tokens).subspan(std::exchange(fed, tokens.size()))));
    const std::span<const float> scores = last_logits(logits, 0);
    const auto forced = encoder_ ? rules.forced.find(tokens.size()) : rules.forced.end();
    tokens.push_back(forced != rules.forced.end() ? forced->second : std::ranges::max_element(scores) - scores.begin());
    if (rules.ends.contains(tokens.back())) break;
  }
  return tokens;
}

std::vector<Tokens> write_texts(Generator& generator, const GenerationRules& rules, std::size_t count,
                                std::size_t length, const Deadline& deadline, const Progress& progress) {
  generator.start({});
  const auto words = static_cast<std::uint64_t>(generator.step(token_row(Tokens{0})).shape()[2]);
  length = std::min(length, rules.longest);
  const std::size_t batch =
      std::clamp<std::size_t>(amounts::kOwnTextCacheBytes / (generator.state_bytes() * length + 1), 1, count);
  std::vector<Tokens> texts(count);
  // From its usual beginning a tuned model writes chats, and from any other token, text of all kinds.
  for (std::size_t row = 0; row < count; ++row)
    texts[row] = {row % 3 == 0 && rules.beginning ? *rules.beginning
                                                  : static_cast<std::int64_t>(scrambled(0, row) % words)};
  for (std::size_t first = 0, written = 0; first < count; first += batch) {
    if (first > 1 && !deadline.allows()) {
      texts.resize(first);
      break;
    }
    const std::span<Tokens> rows = std::span(texts).subspan(first, std::min(batch, count - first));
    Tensor latest(ElementType::int64, {std::ssize(rows), 1});
    generator.start({});
    for (std::size_t position = 1; position < length; ++position) {
      if (first == 0 && position >= amounts::kLeastOwnTextTokens && !deadline.allows()) {
        length = position;
        break;
      }
      std::ranges::transform(rows, latest.values<std::int64_t>().begin(), [](const Tokens& row) { return row.back(); });
      const Tensor logits = generator.step(latest);
      for (std::int64_t row = 0; row < std::ssize(rows); ++row)
        rows[row].push_back(draw(last_logits(logits, row), scrambled(position, first + row)));
      if (progress) progress("Writing text", written += rows.size(), count * (length - 1));
    }
  }
  return texts;
}

}  // namespace qfuse::folders
