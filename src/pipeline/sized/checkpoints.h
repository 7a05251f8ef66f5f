// What a long job has finished, on disk, so that the same job can go on from there after a kill.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>

#include "qfuse/tensor.h"

namespace qfuse::pipeline {

class Checkpoints {
 public:
  using Tensors = std::map<std::string, Tensor>;

  /// `key` must differ wherever the results could. With an empty folder, nothing is kept.
  Checkpoints(std::filesystem::path folder, std::uint64_t key) : folder_(std::move(folder)), key_(key) {}

  std::optional<Tensors> load(const std::string& name) const;
  /// Whole or not at all.
  void save(const std::string& name, const Tensors& tensors);

  /// Whether saving now would add little to the job's time. The clock has no part in what the job gives.
  bool is_due() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::filesystem::path path_of(const std::string& name) const;

  std::filesystem::path folder_;
  std::uint64_t key_;
  Clock::time_point due_;
};

/// Removes every job's checkpoints from the folder, and then the folder if it is empty.
void remove_checkpoints(const std::filesystem::path& folder);

}  // namespace qfuse::pipeline
