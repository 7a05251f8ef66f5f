#pragma once

#include <stdexcept>

namespace qfuse {

/// Base of the errors that are not qfuse's own fault. The message names the file, node or option.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A model, data set, path or option is wrong.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The input is valid, but needs something that qfuse does not implement.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

}  // namespace qfuse
