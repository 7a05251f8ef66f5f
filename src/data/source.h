// Samples as their files hold them. Every Note here must be set.
#pragma once

#include "data/listing.h"

namespace qfuse::data {

/// The arrays of an .npz file by name, or that of an .npy file under the empty name.
Sample read_arrays(const std::filesystem::path& path, const Note& note);

/// A tensor whose own name is not among `input_names` is for the input that its file's number gives.
Sample read_test_data(const std::filesystem::path& folder, const std::vector<std::string>& input_names);

/// A NumPy file whose axis 0 indexes the samples.
std::unique_ptr<DataSource> open_stacked(const std::filesystem::path& path, const DataOptions& options);

using ReadSample = std::function<Sample(const std::filesystem::path&)>;

/// The listing's chosen files, one sample each.
std::unique_ptr<DataSource> open_files(const DataListing& listing, ReadSample read);

}  // namespace qfuse::data
