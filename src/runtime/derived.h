// What ops derive from their inputs, such as packed weights.
#pragma once

#include <map>
#include <mutex>

#include "ir/ir.h"

namespace qfuse::runtime {

/// Something derived from constants. Whichever executor of a model needs it first makes it for all.
struct Kept {
  std::mutex mutex;
  std::shared_ptr<const void> value;
  /// The inputs whose elements the op no longer reads once this is made.
  std::vector<ir::Use> replaces;
};

/// By node, and by the order in which its op asks.
using KeptByNode = std::map<std::pair<const ir::Node*, int>, std::shared_ptr<Kept>>;

/// Made once if it is kept, and else on every call.
template <class T>
class Derived {
 public:
  explicit Derived(std::shared_ptr<Kept> kept) : kept_(std::move(kept)) {}

  bool is_kept() const { return kept_ != nullptr; }

  /// Valid until the next call.
  template <class Make>
  const std::shared_ptr<const T>& share(Make make) {
    if (!kept_) return value_ = std::make_shared<const T>(make());
    if (value_) return value_;
    const std::scoped_lock lock(kept_->mutex);
    if (!kept_->value) kept_->value = std::make_shared<const T>(make());
    return value_ = std::static_pointer_cast<const T>(kept_->value);
  }

  template <class Make>
  const T& get(Make make) {
    return *share(make);
  }

 private:
  std::shared_ptr<Kept> kept_;
  std::shared_ptr<const T> value_;
};

}  // namespace qfuse::runtime
