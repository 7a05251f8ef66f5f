// A model as the Hugging Face hub lays it out: ONNX graphs, beside their tokenizer and configuration.
#pragma once

#include "qfuse/quantize.h"

namespace qfuse {

/// Whether Folder::open() takes the place, and not Model::load(): it is a directory, or begins with "hf://".
bool is_folder(const std::filesystem::path& place);

struct FolderSaveOptions : SaveOptions {
  /// Added to the name of each graph that was quantized, before ".onnx".
  std::string suffix;
  Progress progress;
};

/// It never changes, so copies are cheap. It reads its files when they are needed, so they must stay as they are.
class Folder {
 public:
  /// `place` is a directory, or "hf://OWNER/NAME" with an optional "@REVISION", which is downloaded to the hub's cache.
  /// Throws InputError if it holds no ONNX file.
  static Folder open(const std::filesystem::path& place, const Note& note = {});

  /// Relative to the folder, in alphabetical order.
  std::vector<std::string> graph_files() const;
  Model graph(const std::string& file) const;

  /// Writes the graphs and copies the other files, whole or not at all. It replaces a folder only if that holds nothing
  /// but such files.
  void save(const std::filesystem::path& path, const FolderSaveOptions& options = {}) const;

  /// Throws what saving this folder, or what is made of it, would throw for the path and the options alone.
  void check_destination(const std::filesystem::path& path, const FolderSaveOptions& options = {}) const;

 private:
  friend struct FolderAccess;
  struct Contents;

  explicit Folder(std::shared_ptr<const Contents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

/// Opens what open_data() does for a model, and also text, audio and pictures, which a Python child prepares with the
/// folder's own tokenizer or processor. Without DataOptions::samples it takes as many as a job has use for.
std::unique_ptr<DataSource> open_data(const std::filesystem::path& path, const Folder& folder,
                                      const DataOptions& options = {});

/// The greedy continuations of one sample.
struct GeneratedTexts {
  std::string sample;
  std::string prompt;
  std::string reference;
  std::string candidate;
};

/// How a generator's predictions differ from the float one's, step by step through the cache and on the same tokens.
struct GenerationError {
  /// The mean Kullback-Leibler divergence, in nats.
  double divergence = 0;
  /// The percentage of equal first choices.
  double equal_tokens = 0;
  std::size_t tokens = 0;
  /// From compare() only.
  std::vector<GeneratedTexts> texts;
};

/// How pooled embeddings differ from the float ones.
struct EmbeddingError {
  double mean_cosine = 0;
  double least_cosine = 0;
  /// The percentage of each sample's `neighbours` nearest others that stay so. Empty with too few samples.
  std::optional<double> kept_neighbours;
  std::size_t neighbours = 0;
};

/// In the terms of what the model is for. A model that neither generates nor embeds has only its outputs' errors.
struct TaskError {
  std::size_t samples = 0;
  std::optional<GenerationError> generation;
  std::optional<EmbeddingError> embedding;
};

struct GraphReport {
  std::string file;
  /// It has the weights of a graph that was calibrated before it, and so got the same integers without data.
  bool shares_weights = false;
  QuantizeReport report;
};

struct FolderReport {
  std::vector<GraphReport> graphs;
  /// The graphs that were quantized already, and are only copied.
  std::vector<std::string> skipped;
  std::size_t samples = 0;
  /// No data was given, so the language model wrote its own.
  bool wrote_own_text = false;
  TaskError task;
  /// Whether no weight was fitted to the task's samples.
  bool held_out = false;
  /// False if a graph is not, or if a generator as a whole is not by the same bar.
  bool acceptable = true;
  /// Those of the graphs too, each behind its file's name.
  std::vector<std::string> warnings;
};

struct FolderResult {
  Folder folder;
  FolderReport report;
};

/// Quantizes every float graph. The samples are inputs of the first graph, such as an encoder; a decoder gets its own
/// from the float model. A rule must pick a node in some graph. Labels and a metric are refused.
FolderResult quantize(const Folder& folder, DataSource& data, const QuantizeOptions& options = {});

/// A language model writes its own text to calibrate on, unless the effort is fast. Other graphs go without data.
FolderResult quantize(const Folder& folder, const QuantizeOptions& options = {});

struct FolderCompareOptions : CompareOptions {
  /// What the names of the candidates' graphs have more than the reference's. Needed only where several would fit.
  std::string suffix;
};

struct FolderComparison {
  std::string reference;
  std::string candidate;
  TaskError task;
  /// For an encoder and its decoder, or else for each graph that takes the samples.
  std::vector<Comparison> graphs;
  /// For each of those, what float_products() gives.
  std::vector<std::vector<FloatNode>> float_nodes;
  std::vector<std::string> warnings;
};

std::vector<FolderComparison> compare(const Folder& reference, std::span<const Folder> candidates, DataSource& data,
                                      const FolderCompareOptions& options = {});

/// The thresholds hold for each graph, but a generator's top-1 agreement is its share of equal tokens.
std::vector<std::string> shortfalls(const FolderComparison& comparison, const Thresholds& thresholds);

struct GenerationSpeedOptions {
  RunOptions run;
  /// The prompt of a decoder alone. Unless it is given, 256 tokens or as many as the model has room for.
  std::optional<std::size_t> prompt_tokens;
  /// Texts are generated until this has passed, and at least twice.
  double seconds = 1;
};

/// The median times of a text, after one that warms up.
struct GenerationSpeed {
  std::optional<double> encoder_ms;
  std::size_t prompt_tokens = 0;
  double prompt_ms = 0;
  /// For each of the tokens that follow the prompt, of which there are up to 32.
  double step_ms = 0;
  std::size_t runs = 0;
  std::string isa;
  int threads = 0;
};

/// Times a generator in qfuse's executor. One with an encoder needs `data`, whose first sample it takes; for a decoder
/// alone, that must be null.
GenerationSpeed time_generation(const Folder& folder, DataSource* data, const GenerationSpeedOptions& options = {});

/// The Python that reads text and audio, for a host that has one. The variable QFUSE_PYTHON still wins.
void set_default_python(const std::filesystem::path& program);

}  // namespace qfuse
