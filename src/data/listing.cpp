#include "data/listing.h"

#include <charconv>

#include "core/error.h"
#include "core/noise.h"
#include "core/suggest.h"

namespace qfuse::data {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

/// Adds the files below `root / folder`, but for hidden ones. `trail` keeps a link to a parent from leading in circles.
void walk(const fs::path& root, const fs::path& folder, Paths trail, Paths& files) {
  const fs::path real = fs::canonical(root / folder);
  if (std::ranges::count(trail, real) > 0) return;
  trail.push_back(real);
  for (const fs::directory_entry& entry : fs::directory_iterator(root / folder)) {
    const fs::path name = entry.path().filename();
    if (name.string().starts_with('.')) continue;
    std::error_code ignored;  // a broken link counts as a file, and fails when it is read
    if (entry.is_directory(ignored)) {
      walk(root, folder / name, trail, files);
    } else {
      files.push_back(folder / name);
    }
  }
}

/// The root itself, or its test_data_set_* folders in the order of their numbers.
Paths test_data_folders(const Paths& files) {
  std::map<std::pair<std::size_t, fs::path>, fs::path> numbered;
  for (const fs::path& file : files) {
    if (!number_in(file.filename().string(), "input_", ".pb")) continue;
    const fs::path folder = file.parent_path();
    if (folder.empty()) return {folder};
    if (const auto number = number_in(folder.string(), "test_data_set_")) numbered[{*number, folder}] = folder;
  }
  Paths folders;
  for (const auto& [order, folder] : numbered) folders.push_back(folder);
  return folders;
}

constexpr char kNeedsFolder[] =
    "text and audio need a tokenizer or processor, so give quantize-model or compare the model's whole folder; a "
    "single graph takes "
    ".npz or .npy files";

bool needs_folder(const fs::path& file) {
  constexpr std::string_view kExtensions[] = {".txt", ".tsv", ".jsonl", ".wav", ".flac", ".mp3", ".ogg"};
  return std::ranges::count(kExtensions, lower_case(file.extension().string())) > 0;
}

DataListing list_folder(const fs::path& root, const DataOptions& options) {
  Paths files = files_below(root);
  if (Paths folders = test_data_folders(files); !folders.empty())
    return {SampleKind::test_data, root, std::move(folders)};
  std::error_code ignored;
  std::erase_if(files, [&](const fs::path& file) {
    return file.filename() == options.labels.filename() && fs::equivalent(root / file, options.labels, ignored);
  });

  const auto count = [&](SampleKind kind) { return std::ranges::count(files, std::optional(kind), kind_of_file); };
  const auto pictures = count(SampleKind::pictures), arrays = count(SampleKind::arrays);
  if (pictures + arrays == 0) {
    if (!files.empty() && std::ranges::all_of(files, needs_folder) && files[0].extension() != ".txt")
      fail_input("{}", kNeedsFolder);
    fail_input("expected .npz, .npy, JPEG or PNG files, or test_data_set_* folders, found none{}",
               files.empty() ? "" : text(", only files such as \"{}\"", files[0].string()));
  }
  const bool wants_pictures = options.images != ImageOptions{};
  DataListing listing{pictures > (wants_pictures ? 0 : arrays) ? SampleKind::pictures : SampleKind::arrays, root};
  Paths strays;
  for (fs::path& file : files) (kind_of_file(file) == listing.kind ? listing.files : strays).push_back(std::move(file));
  if (!strays.empty()) {
    options.note(text("{}: only {} files are read, which leaves out \"{}\"{}.", root.string(),
                      listing.kind == SampleKind::pictures ? "JPEG and PNG" : ".npz and .npy", strays[0].string(),
                      strays.size() > 1 ? text(" and {} more", strays.size() - 1) : ""));
  }
  return listing;
}

DataListing list_all(const fs::path& path, const DataOptions& options) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return list_folder(path, options);
  if (kind_of_file(path) == SampleKind::pictures) return {SampleKind::pictures, path.parent_path(), {path.filename()}};
  if (needs_folder(path) && fs::exists(path, ignored)) fail_input("{}", kNeedsFolder);
  return {SampleKind::stacked, path};
}

}  // namespace

Paths files_below(const fs::path& root) {
  Paths files;
  try {
    walk(root, {}, {}, files);
  } catch (const fs::filesystem_error& error) {
    fail_input("{} cannot be read: {}", error.path1().string(), error.code().message());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<std::size_t> choose_samples(std::size_t total, const DataOptions& options) {
  std::vector<std::size_t> chosen(std::min(total, options.samples.value_or(total)));
  for (std::size_t i = 0; i < chosen.size(); ++i)
    chosen[i] = options.from_start ? i : spread_place(0, i, chosen.size(), total);
  return chosen;
}

DataListing list_data(const fs::path& path, const DataOptions& options) {
  DataListing listing = list_all(path, options);
  // Sub-folders are usually classes.
  const bool from_start = options.from_start && (listing.kind == SampleKind::test_data ||
                                                 std::ranges::none_of(listing.files, &fs::path::has_parent_path));
  listing.chosen = choose_samples(listing.files.size(), {.samples = options.samples, .from_start = from_start});
  return listing;
}

std::optional<SampleKind> kind_of_file(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".npz" || extension == ".npy") return SampleKind::arrays;
  for (const std::string_view known : {".jpg", ".jpeg", ".jpe", ".jfif", ".png"}) {
    if (extension == known) return SampleKind::pictures;
  }
  return std::nullopt;
}

std::optional<std::size_t> number_in(std::string_view name, std::string_view prefix, std::string_view suffix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), number);
  return error == std::errc{} && std::string_view(end, name.end()) == suffix ? std::optional(number) : std::nullopt;
}

}  // namespace qfuse::data
