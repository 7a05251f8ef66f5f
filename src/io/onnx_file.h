// ONNX files. Nothing outside this module sees protobuf.
#pragma once

#include <filesystem>
#include <set>

#include "ir/opset_changes.h"

namespace qfuse::io {

using ir::kOldestWorkingOpset;

/// The newest whose ops are known here.
std::int64_t newest_opset();

/// Reads the file and maps its external data, checks the standard nodes against their schemas, inlines local functions,
/// raises the opset to kOldestWorkingOpset if it is lower, writes out ONNX Runtime's fused ops, and infers types.
ir::Model load_model(const std::filesystem::path& path);

/// The same for a file's bytes, which cannot have external data.
ir::Model decode_model(std::span<const std::byte> bytes);

/// The same for a model in ONNX's text syntax.
ir::Model parse_model(const std::string& text);

/// Weights go to a second file beside the model if `external_data` is set, or if protobuf's 2 GB would not hold
/// them; its path is returned. An earlier model at `path` stays whole until the new one is, and then its own second
/// file goes too.
std::optional<std::filesystem::path> save_model(const ir::Model& model, const std::filesystem::path& path,
                                                bool external_data = false);

/// With the weights at `data_path`, in the same folder. They come first, and are taken back if the model cannot follow.
void save_with_data(const ir::Model& model, const std::filesystem::path& path, const std::filesystem::path& data_path);

/// The bytes of a single file. Throws UnsupportedError if protobuf's 2 GB would not hold them.
std::vector<std::byte> encode_model(const ir::Model& model);

/// What save_model() would write, to within a few bytes per weight tensor.
std::uint64_t saved_size(const ir::Model& model);

/// The same with external data, which takes a little more, for a data file whose name has up to 48 bytes.
std::uint64_t most_saved_size(const ir::Model& model);

/// Fills in the types and shapes that ONNX's inference can find.
void infer_types(ir::Model& model);

using ShapesByName = std::unordered_map<std::string, std::vector<ir::Dim>>;

/// What follows from the ops and the inputs' fixed sizes alone. Files often give one symbol to sizes that may differ,
/// so here each free size of an input has its own, and equal symbols are equal sizes.
ShapesByName proven_shapes(const ir::Model& model);

/// Declares float32 items for the sequences and optionals inside the model that were declared with 16-bit floats.
void widen_declarations(ir::Model& model);

/// Float16 scales came to QuantizeLinear with this opset.
inline constexpr std::int64_t kFirstHalfScaleOpset = 19;

/// Makes a model that was widened compute in float16 again, scales included, at kFirstHalfScaleOpset or later. The
/// nodes that give the values named in `wide` stay float32, between Casts.
void narrow_to_half(ir::Model& model, const std::set<std::string>& wide);

/// Both throw UnsupportedError if a node has no equivalent in that opset. The executor cannot run a model that
/// was lowered below kOldestWorkingOpset until it is raised again.
ir::Model raise_opset(const ir::Model& original, std::int64_t opset);
ir::Model lower_opset(const ir::Model& original, std::int64_t opset);

/// The nodes that cannot take the shapes which follow from the model's inputs, according to ONNX's inference. Shapes
/// that the file declares for other values play no part.
std::vector<const ir::Node*> find_misfits(const ir::Model& model);

/// The files that hold a model's external data. It skips over the weights, so it is quick for a model of any size.
/// For a file that is no model, it gives what it found before the first flaw.
std::set<std::filesystem::path> external_files(const std::filesystem::path& model);

/// A file keeps the shapes that it declared, symbols included. After this, it gets the value's own shape.
void forget_declared_shape(ir::Model& model, const ir::Value& value);

/// A model's metadata_props.
using Metadata = std::map<std::string, std::string>;

Metadata read_metadata(const ir::Model& model);

/// A key that the model has keeps its value.
void add_metadata(ir::Model& model, Metadata entries);

/// Exporters note where each node came from in the source code, with the paths of the author's machine.
void drop_stack_traces(ir::Model& model);

}  // namespace qfuse::io
