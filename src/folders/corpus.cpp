#include "folders/corpus.h"

#include "core/convert.h"
#include "core/noise.h"
#include "core/rows.h"
#include "data/decoder_past.h"
#include "data/samples.h"
#include "folders/amounts.h"
#include "io/model_access.h"

namespace qfuse::folders {
namespace {

constexpr std::size_t kSpoolMemory = std::size_t{32} << 20;

/// With the graph's names, and with a batch axis. What only other graphs take stays as it is.
Sample with_batch_axis(const ir::Graph& graph, Sample sample) {
  if (sample.size() == 1 && (sample.contains("") || sample.contains("arr_0")))
    sample = data::match_inputs(graph, sample);
  for (const ir::Value* input : graph.inputs()) {
    const auto found = sample.find(input->name());
    if (found == sample.end()) continue;
    if (const std::optional<Shape> shape = data::fitted_shape(input->type, found->second.shape()))
      found->second = found->second.reshaped(*shape);
  }
  return sample;
}

std::vector<Sample> rows_of(Sample sample) {
  std::erase_if(sample, [](const auto& each) {
    if (is_past(each.first) && each.second.size() > 0)
      fail_input("\"{}\": a folder's decoder makes its own past, so leave that out of the data", each.first);
    return is_past(each.first) || each.second.rank() < 2;
  });
  std::vector<Sample> rows(sample.empty() ? 1 : sample.begin()->second.shape()[0]);
  for (const auto& [name, tensor] : sample) {
    if (tensor.shape()[0] != std::ssize(rows))
      fail_input("\"{}\": expected {} rows, found {}", name, rows.size(), tensor.shape()[0]);
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row][name] = copy_row(tensor, static_cast<std::int64_t>(row));
  }
  return rows;
}

Tokens tokens_without_padding(const Sample& row) {
  if (!row.contains(kTokens)) fail_input("expected text, or an array \"{}\"", kTokens);
  const Tokens all = to_vector<std::int64_t>(row.at(kTokens));
  const Tokens mask = row.contains(kMask) ? to_vector<std::int64_t>(row.at(kMask)) : Tokens(all.size(), 1);
  if (mask.size() != all.size()) fail_input("\"{}\": expected one value for each token", kMask);
  Tokens tokens;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (mask[i] != 0) tokens.push_back(all[i]);
  }
  if (tokens.empty()) fail_input("it holds no token");
  return tokens;
}

}  // namespace

class Corpus::Source : public DataSource {
 public:
  Source(const Corpus& corpus, const GraphRole& role, Model model, Feeding feeding, std::vector<std::size_t>* places)
      : corpus_(corpus),
        role_(role),
        model_(std::move(model)),
        places_(places),
        most_tokens_(feeding == Feeding::openings ? amounts::kStudiedTokens : SIZE_MAX) {
    const bool takes_steps = role.is_decoder && role.continues && (feeding == Feeding::steps || !role.starts);
    if (takes_steps) generator_.emplace(corpus.float_generator());
    for (std::size_t index = 0; index < corpus.size(); ++index) {
      if (!role.is_decoder || role.starts) runs_.push_back({index, 0});
      const std::size_t length = read_by_decoder(index).size();
      const std::size_t steps = takes_steps && length > 1 ? std::min(amounts::kStepsOfText, length - 1) : 0;
      for (std::size_t step = 0; step < steps; ++step)
        runs_.push_back({index, 1 + spread_place(index, step, steps, length - 1)});
    }
  }

  std::optional<Sample> next() override {
    if (done_ == runs_.size()) {
      generator_.reset();  // the job has better use for its memory
      return std::nullopt;
    }
    const auto [index, past] = runs_[done_++];
    if (places_) places_->push_back(index);
    const ir::Graph& graph = ModelAccess::ir(model_).graph();
    if (!role_.is_decoder) return feed(graph, corpus_.inputs(index));
    Sample offered = restored(corpus_.entries_[index].encoded);
    const std::span<const std::int64_t> tokens = read_by_decoder(index);
    if (past == 0 || !generator_) {
      offered[kTokens] = token_row(tokens);
      return feed(graph, offered);
    }
    generator_->start(std::move(offered));
    generator_->step(token_row(tokens.first(past)));
    return generator_->inputs_for(graph, token_row(tokens.subspan(past, 1)));
  }

  std::optional<std::size_t> size() const override { return runs_.size(); }
  std::string name() const override { return done_ == 0 ? DataSource::name() : corpus_.name(runs_[done_ - 1].index); }

 private:
  struct Run {
    std::size_t index;
    std::size_t past;  // in tokens; 0 for the whole text
  };

  std::span<const std::int64_t> read_by_decoder(std::size_t index) const {
    const std::span<const std::int64_t> tokens = corpus_.tokens(index);
    return tokens.first(std::min(most_tokens_, tokens.size() - (corpus_.layout_.encoder && tokens.size() > 1 ? 1 : 0)));
  }

  const Corpus& corpus_;
  const GraphRole& role_;
  Model model_;
  std::vector<std::size_t>* places_;
  std::size_t most_tokens_;
  std::optional<Generator> generator_;
  std::vector<Run> runs_;
  std::size_t done_ = 0;
};

Corpus::Corpus(const Folder& folder, const Layout& layout, DataSource& data, const RunOptions& run,
               const Progress& progress)
    : folder_(folder), layout_(layout), run_(run), spool_(kSpoolMemory) {
  const Model entry = folder.graph(layout.entry().file);
  std::optional<Generator> generator;
  Tokens prompt;
  std::optional<GenerationRules> rules;
  if (layout.encoder) {
    rules.emplace(folder);
    if (!rules->start)
      fail_input("{}: its configuration has no decoder_start_token_id", FolderAccess::contents(folder).name);
    prompt = {*rules->start};
    generator.emplace(float_generator());
  }
  data::for_each_sample(data, generator ? "Generating" : "Reading", progress, [&](const Sample& given) {
    const Sample sample = with_batch_axis(ModelAccess::ir(entry).graph(), given);
    if (!layout.whole) return entries_.push_back({data.name(), stored(sample)});
    for (const Sample& row : rows_of(sample)) {
      if (!generator) {
        entries_.push_back({.name = data.name(), .tokens = tokens_without_padding(row)});
        continue;
      }
      const Sample encoded = generator->encode(row);
      entries_.push_back({data.name(), stored(row), stored(encoded),
                          generator->generate(encoded, prompt, amounts::kGeneratedTokens, *rules)});
    }
  });
  if (entries_.empty()) fail_input("{}: expected at least one sample, found none", data.name());
}

Corpus::Corpus(const Folder& folder, const Layout& layout, const RunOptions& run, const Deadline& deadline,
               const Progress& progress)
    : folder_(folder), layout_(layout), run_(run), spool_(kSpoolMemory) {
  Generator generator = float_generator();
  for (Tokens& tokens :
       write_texts(generator, GenerationRules(folder), amounts::kBlocks, amounts::kOwnTextTokens, deadline, progress))
    entries_.push_back({.name = text("the model's own text {}", entries_.size() + 1), .tokens = std::move(tokens)});
}

std::optional<std::string> Corpus::missing_input(const GraphRole& role) const {
  if (role.is_decoder && layout_.whole && (role.starts || layout_.later) &&
      role.reads_encoder == (layout_.encoder != nullptr))
    return std::nullopt;
  if (role.is_decoder) return kEncoderStates;
  for (const std::string& name : role.needs) {
    if (!entries_[0].inputs.contains(name)) return name;
  }
  return std::nullopt;
}

std::unique_ptr<DataSource> Corpus::open(const GraphRole& role, const Model& model, Feeding feeding,
                                         std::vector<std::size_t>* places) const {
  return std::make_unique<Source>(*this, role, model, feeding, places);
}

Generator Corpus::float_generator() const {
  return {layout_, [&](const GraphRole& role) { return folder_.graph(role.file); }, run_};
}

Corpus::Stored Corpus::stored(const Sample& sample) {
  Stored handles;
  // A source may fill the same buffer again for its next sample.
  for (const auto& [name, tensor] : sample) handles[name] = spool_.put(tensor.clone());
  return handles;
}

Sample Corpus::restored(const Stored& stored) {
  Sample sample;
  for (const auto& [name, handle] : stored) sample[name] = handle.get();
  return sample;
}

}  // namespace qfuse::folders
