#include "folders/reader.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <mutex>

#include "core/memory.h"
#include "qfuse/folder.h"

namespace qfuse::folders {
namespace {

namespace fs = std::filesystem;

constexpr char kReaderSource[] =
#include "reader_source.inc"
    ;

/// With -c, Python would import from the current directory, which may be a model's folder.
constexpr char kBootstrap[] = "import sys; sys.path[:] = filter(None, sys.path); exec(sys.argv.pop(1))";

constexpr char kInstall[] = "pip install \"qfuse[hub]\"";

std::mutex default_python_mutex;
fs::path default_python;

/// The user's choice, the host's, the environment that a build keeps beside its programs, or the usual one.
std::string find_python() {
  if (const char* chosen = std::getenv("QFUSE_PYTHON"); chosen && *chosen != '\0') return chosen;
  if (const std::scoped_lock lock(default_python_mutex); !default_python.empty()) return default_python;
  std::error_code ignored;
  const fs::path built =
      fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path() / "qfuse-reader/bin/python";
  return built.is_absolute() && fs::exists(built, ignored) ? built.string() : "python3";
}

std::string last_line_of(std::FILE* log) {
  std::string last;
  if (std::fseek(log, 0, SEEK_SET) != 0) return last;
  for (std::array<char, 1024> line{}; std::fgets(line.data(), line.size(), log);) last = line.data();
  return last.substr(0, last.find('\n'));
}

}  // namespace

Reader::Reader(const std::string& command, const std::vector<std::string>& paths, const Json& request, Note note)
    : note_(std::move(note)), log_(fdopen(open_unnamed(fs::temp_directory_path()), "w+")) {
  int ends[2];
  if (!log_ || pipe2(ends, O_CLOEXEC) != 0)
    fail_input("the reader cannot be started: {}", std::generic_category().message(errno));
  answers_.reset(fdopen(ends[0], "rb"));
  std::vector<std::string> words{find_python(),           "-c",    kBootstrap,    kReaderSource,
                                 std::to_string(ends[1]), command, request.dump()};
  words.insert(words.end(), paths.begin(), paths.end());
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], ends[1]);  // which keeps it open
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, fileno(log_.get()), stream);
  const int failure = posix_spawnp(&child_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (failure != 0) {
    fail_unsupported("this needs Python with `{}`, and \"{}\" cannot be started: {}. QFUSE_PYTHON names another",
                     kInstall, words[0], std::generic_category().message(failure));
  }
}

Reader::~Reader() {
  kill(child_, SIGKILL);
  while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Reader::fail_ended() {
  const std::string cause = last_line_of(log_.get());
  fail_unsupported("the reader in \"{}\" ended early{}{}", find_python(), cause.empty() ? "" : ": ", cause);
}

Json Reader::receive() {
  while (true) {
    std::string line;
    for (int letter = 0; (letter = std::fgetc(answers_.get())) != '\n'; line += static_cast<char>(letter)) {
      if (letter == EOF) fail_ended();
    }
    Json answer = Json::parse(line);
    if (answer.contains("error")) fail_input("{}", answer["error"].get<std::string>());
    if (answer.contains("lacks")) {
      fail_unsupported("this needs `{}`: \"{}\" has no module {}. QFUSE_PYTHON names another Python", kInstall,
                       find_python(), answer["lacks"].dump());
    }
    if (!answer.contains("note")) return answer;
    if (note_) note_(answer["note"].get<std::string>());
  }
}

Sample Reader::receive_arrays(const Json& answer) {
  Sample sample;
  for (const Json& array : answer.at("arrays")) {
    Tensor tensor(array.at("is_float").get<bool>() ? ElementType::float32 : ElementType::int64,
                  array.at("shape").get<Shape>());
    if (std::fread(tensor.bytes(), 1, tensor.byte_size(), answers_.get()) != tensor.byte_size()) fail_ended();
    sample[array.at("name").get<std::string>()] = std::move(tensor);
  }
  return sample;
}

}  // namespace qfuse::folders

void qfuse::set_default_python(const std::filesystem::path& program) {
  const std::scoped_lock lock(folders::default_python_mutex);
  folders::default_python = program;
}
