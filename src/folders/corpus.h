// A folder's samples, kept so that each of its graphs can be given its own inputs.
#pragma once

#include "calibrate/spool.h"
#include "folders/generator.h"

namespace qfuse::folders {

class Corpus {
 public:
  /// Reads all the data. Behind an encoder, the float decoder generates each sample's text.
  Corpus(const Folder& folder, const Layout& layout, DataSource& data, const RunOptions& run, const Progress& progress);

  /// Of text that a language model writes itself.
  Corpus(const Folder& folder, const Layout& layout, const RunOptions& run, const Deadline& deadline,
         const Progress& progress);

  std::size_t size() const { return entries_.size(); }
  const std::string& name(std::size_t index) const { return entries_[index].name; }

  /// For the encoder, or for a graph that stands alone.
  Sample inputs(std::size_t index) const { return restored(entries_[index].inputs); }

  /// What the decoder reads, and for one behind an encoder also the last token that it gave.
  const Tokens& tokens(std::size_t index) const { return entries_[index].tokens; }

  /// An input of the graph that the samples lack, if there is one.
  std::optional<std::string> missing_input(const GraphRole& role) const;

  enum class Feeding {
    whole,     // a decoder takes each text at once, which gives its layers what the steps would
    steps,     // and with a real past too, if it takes one
    openings,  // only the first tokens of each
  };

  /// The corpus must outlive it. `places` gets the index of each sample that it gives.
  std::unique_ptr<DataSource> open(const GraphRole& role, const Model& model, Feeding feeding = Feeding::whole,
                                   std::vector<std::size_t>* places = nullptr) const;

  Generator float_generator() const;

 private:
  class Source;
  using Stored = std::map<std::string, calibrate::Spool::Handle>;

  struct Entry {
    std::string name;
    Stored inputs, encoded;
    Tokens tokens;
  };

  Stored stored(const Sample& sample);
  static Sample restored(const Stored& stored);

  const Folder& folder_;
  const Layout& layout_;
  RunOptions run_;
  calibrate::Spool spool_;
  std::vector<Entry> entries_;
};

}  // namespace qfuse::folders
