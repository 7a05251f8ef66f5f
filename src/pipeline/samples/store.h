// The samples that later passes need, since the data is read only once.
#pragma once

#include <list>

#include "calibrate/spool.h"
#include "core/function_ref.h"
#include "core/noise.h"

namespace qfuse::pipeline {

/// What a sample stands for. All but the first are made from given ones; see variants.h.
enum class Condition { given, streamed, louder, quieter, longer };

struct StoredSample {
  enum class Role {
    fitted,
    held_out,
    copy,  // of an earlier one, or nearly: it would teach the fit nothing, and make it look better than it is
  };

  calibrate::Spooled inputs;
  calibrate::Spooled results;        // of the float model; empty where they were too large to keep
  std::vector<double> powers;        // of each part of the outputs
  std::vector<std::int64_t> labels;  // of the rows of the first output
  Condition condition = Condition::given;
  Role role = Role::fitted;
  std::size_t place = 0;  // in the data, of itself or of what it was made from
  std::size_t scene = 0;
  std::size_t index = 0;  // of the data's sample that it is a piece of
};

/// A sample while the float model has just run it.
struct Visit {
  std::vector<Tensor> inputs;
  std::vector<Tensor> results;
  std::vector<double> powers;
  std::vector<std::int64_t> labels;
  std::size_t scene = 0;
  std::size_t index = 0;
};

/// Keeps an even spread of a stream of unknown length.
class SampleStore {
 public:
  using Samples = std::vector<const StoredSample*>;

  SampleStore(calibrate::Spool& spool, std::size_t capacity) : spool_(spool), capacity_(capacity) {}

  /// Copies the tensors, if it keeps them.
  void offer(const Visit& visit);

  /// After the last offer. With few scenes, every sample is fitted to.
  void assign_roles(bool holds_out);

  /// After assign_roles(). It is held out if its original is.
  void add_variant(const Visit& visit, Condition condition, const StoredSample& original);

  bool empty() const { return samples_.empty(); }

  /// In the order of the data. These pointers stay valid.
  Samples where(FunctionRef<bool(const StoredSample&)> is_chosen) const;
  Samples given(StoredSample::Role role) const;

  /// The inputs, variants included.
  std::vector<calibrate::Spooled> for_fitting() const { return inputs_for(StoredSample::Role::fitted); }
  std::vector<calibrate::Spooled> held_out() const { return inputs_for(StoredSample::Role::held_out); }

  /// For gradients: an even spread, and those in which a part is strongest, as where a detector finds something.
  Samples most_informative(std::size_t count) const;

  /// Whether a few samples hold nearly all the power of some part, as where a detector finds something in few pictures.
  bool has_sparse_results() const;
  /// The mean of each part over the samples of one condition.
  std::vector<double> mean_powers(Condition condition) const;

 private:
  bool survives(std::size_t place) const;
  StoredSample stored(const Visit& visit);
  std::vector<calibrate::Spooled> inputs_for(StoredSample::Role role) const;

  calibrate::Spool& spool_;
  std::size_t capacity_;
  std::size_t offered_ = 0;
  std::size_t halvings_ = 0;
  std::list<StoredSample> samples_;
};

/// At most `count`, evenly spread.
template <class T>
std::vector<T> spread_of(const std::vector<T>& samples, std::size_t count) {
  std::vector<T> chosen(std::min(count, samples.size()));
  for (std::size_t i = 0; i < chosen.size(); ++i)
    chosen[i] = samples[spread_place(0, i, chosen.size(), samples.size())];
  return chosen;
}

}  // namespace qfuse::pipeline
