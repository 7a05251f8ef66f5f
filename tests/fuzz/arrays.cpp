// .npy and .npz files: as stacked samples, as one sample, and as labels.
#include "core/convert.h"
#include "data/source.h"
#include "fuzz/support.h"

namespace qfuse::fuzzing {
namespace {

void read_samples(DataSource& data) {
  constexpr int kMostSamples = 16;
  for (int count = 0; count < kMostSamples; ++count) {
    const std::optional<Sample> sample = data.next();
    if (!sample) return;
    for (const auto& [name, tensor] : *sample) to_vector<double>(tensor);
  }
}

}  // namespace

void fuzz(Bytes bytes) {
  const std::filesystem::path path = as_file(bytes, "data.npz");
  attempt([&] { read_samples(*open_data(path)); });
  attempt([&] { read_samples(*open_data(path, tiny_model())); });
  attempt([&] { data::read_arrays(path, [](const std::string&) {}); });
  read_labels(path);
}

}  // namespace qfuse::fuzzing
