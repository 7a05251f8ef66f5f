// The Python child that downloads, tokenizes and decodes with Hugging Face's libraries. Its source, which has the
// protocol, is python/qfuse/_reader.py.
#pragma once

#include <sys/types.h>

#include <nlohmann/json.hpp>

#include "io/files.h"
#include "qfuse/data.h"

namespace qfuse::folders {

using Json = nlohmann::ordered_json;

class Reader {
 public:
  /// Throws UnsupportedError, here or later, if there is no Python with those libraries.
  Reader(const std::string& command, const std::vector<std::string>& paths, const Json& request, Note note);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader();

  /// The next answer. Notes before it go to the callback, and an error is thrown.
  Json receive();

  /// The arrays that an answer announces.
  Sample receive_arrays(const Json& answer);

 private:
  [[noreturn]] void fail_ended();

  Note note_;
  std::unique_ptr<std::FILE, io::FileCloser> answers_, log_;
  pid_t child_ = 0;
};

}  // namespace qfuse::folders
