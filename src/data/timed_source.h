#pragma once

#include "core/deadline.h"
#include "qfuse/data.h"

namespace qfuse::data {

/// The samples of another source, until the time is up.
class TimedSource : public DataSource {
 public:
  TimedSource(DataSource& source, Deadline deadline) : source_(source), deadline_(std::move(deadline)) {}

  std::optional<Sample> next() override {
    constexpr std::size_t kFewest = 4;  // so that one can be held out
    std::optional<Sample> sample = was_cut_ ? std::nullopt : source_.next();
    was_cut_ |= sample && ++count_ > kFewest && !deadline_.allows();
    return was_cut_ ? std::nullopt : sample;
  }
  std::string name() const override { return source_.name(); }
  std::optional<std::size_t> size() const override { return source_.size(); }
  std::optional<Batch> batch() const override { return source_.batch(); }

  bool was_cut() const { return was_cut_; }

 private:
  DataSource& source_;
  Deadline deadline_;
  std::size_t count_ = 0;
  bool was_cut_ = false;
};

}  // namespace qfuse::data
