#include "pipeline/plan_tensors.h"

#include <absl/strings/escaping.h>
#include <re2/re2.h>

#include <fstream>

#include "core/content.h"
#include "core/convert.h"
#include "core/element_type.h"
#include "core/memory.h"
#include "core/shape.h"

namespace qfuse::pipeline {
namespace {

namespace fs = std::filesystem;
using options::Fields, options::Json;

constexpr std::int64_t kAlignment = 64;

std::string_view letters_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
}

/// A plan names it near its start. Empty for any other file.
std::string side_file_named_in(const fs::path& file) {
  constexpr std::size_t kStart = 1024;
  std::string start(kStart, ' '), name;
  std::ifstream(file).read(start.data(), kStart);
  RE2::PartialMatch(start, RE2(R"re("side_file": *"([^"/]*)")re", RE2::Latin1), &name);
  return name;
}

}  // namespace

Json PlanTensorWriter::operator()(const Tensor& tensor) {
  Json json{{"type", name_of(tensor.type())}, {"shape", tensor.shape()}};
  if (!in_side_file_ || std::cmp_less(tensor.byte_size(), kAlignment)) {
    json["base64"] = absl::Base64Escape(letters_of(tensor));
    return json;
  }
  json["offset"] = waiting_.emplace_back(round_up(static_cast<std::int64_t>(size_), kAlignment), tensor).first;
  size_ = waiting_.back().first + tensor.byte_size();
  return json;
}

std::string PlanTensorWriter::write_side_file(const fs::path& plan) const {
  std::uint64_t hash = 0;
  for (const auto& [offset, tensor] : waiting_) hash = with_content(hash, tensor);
  const fs::path path = text("{}.{:016x}.data", plan.string(), hash);
  io::OutputFile file(path, plan);
  for (const auto& [offset, tensor] : waiting_) {
    file.seek(offset);
    file.write(letters_of(tensor));
    release_pages(tensor);
  }
  file.commit();
  return path.filename();
}

PlanTensorReader::PlanTensorReader(const fs::path& plan, const std::optional<std::string>& side_file) {
  if (!side_file) return;
  if (side_file->find('/') != std::string::npos)
    fail_input("side_file: expected a file's name, found \"{}\"", *side_file);
  const fs::path path = fs::weakly_canonical(plan).replace_filename(*side_file);
  io::at_path(path, [&] {
    const io::InputFile file(path);
    bytes_ = map_bytes(file.descriptor(), size_ = file.size());
    if (!bytes_) fail_input("it is empty, or cannot be mapped");
  });
}

Tensor PlanTensorReader::operator()(const Fields& owner, const std::string& key, const options::Words& types) const {
  const Fields fields(owner.object(key), key, {"type", "shape", "base64", "offset"});
  const std::optional<ElementType> type = fields.choice("type", types);
  const Shape shape = read_shape(fields, "shape", fields.required<Json>("shape"));
  const std::optional<std::uint64_t> offset = fields.optional<std::uint64_t>("offset");
  const std::string letters = offset ? "" : fields.required<std::string>("base64");
  if (!type) fields.fail_value("type", "a type");
  const std::uint64_t size = byte_size_of(*type, element_count(shape));
  Tensor tensor;
  if (offset) {
    if (!bytes_ || *offset % kAlignment != 0 || *offset > size_ || size > size_ - *offset)
      fields.fail_value("offset", "the start of as many values in the side file as the shape holds");
    tensor = {*type, shape, {bytes_, bytes_.get() + *offset}};
  } else {
    std::string bytes;
    if (!absl::Base64Unescape(letters, &bytes) || bytes.size() != size)
      fields.fail_value("base64", "as many values as the shape holds");
    tensor = Tensor(*type, shape);
    std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes());
  }
  if (*type == ElementType::float32 && !all_finite(tensor))
    fields.fail_value(offset ? "offset" : "base64", "finite values");
  return tensor;
}

Shape read_shape(const Fields& owner, const std::string& key, const Json& lengths) {
  if (!lengths.is_array() || !std::ranges::all_of(lengths, [](const Json& each) { return each.is_number_integer(); }))
    owner.fail_value(key, "whole numbers");
  return lengths.get<Shape>();
}

std::optional<fs::path> own_side_file(const fs::path& plan) {
  std::error_code ignored;
  const std::string name = fs::is_regular_file(plan, ignored) ? side_file_named_in(plan) : "";
  if (!name.starts_with(plan.filename().string() + '.') || !name.ends_with(".data")) return std::nullopt;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(plan).parent_path(), ignored)) {
    if (entry.path().filename() != plan.filename() && entry.is_regular_file(ignored) && !entry.is_symlink(ignored) &&
        side_file_named_in(entry.path()) == name)
      return std::nullopt;
  }
  return fs::path(plan).replace_filename(name);
}

}  // namespace qfuse::pipeline
