// A plan's arrays: in its JSON as base64 or, for a large plan, in a file beside it.
#pragma once

#include "io/files.h"
#include "options/json_fields.h"

namespace qfuse::pipeline {

class PlanTensorWriter {
 public:
  /// With `in_side_file`, large arrays wait for write_side_file().
  explicit PlanTensorWriter(bool in_side_file) : in_side_file_(in_side_file) {}

  options::Json operator()(const Tensor& tensor);

  /// Returns its name, which follows from its contents, so that an earlier plan stays whole until it is replaced.
  std::string write_side_file(const std::filesystem::path& plan) const;

 private:
  bool in_side_file_;
  std::vector<std::pair<std::uint64_t, Tensor>> waiting_;  // with their offsets
  std::uint64_t size_ = 0;
};

class PlanTensorReader {
 public:
  /// The side file is mapped.
  PlanTensorReader(const std::filesystem::path& plan, const std::optional<std::string>& side_file);

  Tensor operator()(const options::Fields& owner, const std::string& key, const options::Words& types) const;

 private:
  std::shared_ptr<std::byte> bytes_;
  std::uint64_t size_ = 0;
};

Shape read_shape(const options::Fields& owner, const std::string& key, const options::Json& lengths);

/// The side file that an earlier save wrote for the plan at this path, unless a copy of that plan beside it needs it.
std::optional<std::filesystem::path> own_side_file(const std::filesystem::path& plan);

}  // namespace qfuse::pipeline
