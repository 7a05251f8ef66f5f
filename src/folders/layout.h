// What each graph of a folder is for. Exporters agree on the names of inputs and outputs, and not on those of files.
#pragma once

#include "folders/contents.h"

namespace qfuse::folders {

inline constexpr char kTokens[] = "input_ids", kMask[] = "attention_mask", kLogits[] = "logits",
                      kHiddenStates[] = "last_hidden_state", kEncoderStates[] = "encoder_hidden_states",
                      kEncoderMask[] = "encoder_attention_mask";

struct GraphRole {
  std::string file;
  bool is_quantized = false;
  bool is_half = false;
  /// It predicts the next token.
  bool is_decoder = false;
  /// It can do so with no past, and with one.
  bool starts = false, continues = false;
  bool reads_encoder = false;
  /// The inputs that a sample has to give: all but the past, and what follows from the others.
  std::vector<std::string> needs;
  std::vector<std::string> outputs;

  bool gives(const std::string& output) const { return std::ranges::count(outputs, output) > 0; }
};

/// Where several graphs could serve, the first does: float before quantized, float32 before float16, and then the one
/// with the shortest name.
class Layout {
 public:
  explicit Layout(const Folder& folder);
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;

  const std::vector<GraphRole>& graphs() const { return graphs_; }

  /// The graph that the samples are for.
  const GraphRole& entry() const { return encoder ? *encoder : whole ? *whole : graphs_[0]; }

  /// All null unless the folder holds a generator, with all the graphs that it needs. `whole` takes a text at once.
  /// `first` and `later` take the steps, as a runtime would; without `later`, each step takes all the text so far.
  const GraphRole *encoder = nullptr, *whole = nullptr, *first = nullptr, *later = nullptr;

 private:
  std::vector<GraphRole> graphs_;
};

/// It lives as long as the folder.
const Layout& layout_of(const Folder& folder);

}  // namespace qfuse::folders
