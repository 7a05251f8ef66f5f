// The options by name. The command line, the C interface, Python and the plan file all read these tables.
#pragma once

#include <variant>

#include "options/words.h"
#include "qfuse/quantize.h"

namespace qfuse::options {

/// T, also for std::optional<T>.
template <class T>
using Bare = typename decltype(std::optional(std::declval<T>()))::value_type;

/// A member that is an enum, optional or not. Help lists its words in order, and calls the first the default.
struct Choice {
  template <class T>
  Choice(T* member, Words all)
      : words(std::move(all)),
        is_type(std::is_same_v<Bare<T>, ElementType>),
        value(static_cast<int>(std::optional(*member).value_or(static_cast<Bare<T>>(-1)))),
        set([member](int chosen) { *member = static_cast<Bare<T>>(chosen); }) {}

  Words words;
  bool is_type;
  int value;  // when the table was made; -1 if it was not set
  std::function<void(int)> set;
};

/// Each use gives more nodes the treatment or, without one, adds them to QuantizeOptions::include.
struct Rule {
  QuantizeOptions* job;
  NodeSelector::By by;  // a name with a wildcard is a pattern
  std::optional<Treatment> treatment;

  void add(const std::string& word, bool may_pick_none = false) const;
};

struct InputShapes {
  QuantizeOptions* job;
};

struct Option {
  std::string name;
  std::variant<bool*, int*, double*, std::string*, std::optional<int>*, std::optional<double>*, Choice, Rule,
               InputShapes>
      field;
  /// For --help. A group that begins with "Advanced" waits for --help-all.
  const char *placeholder = "", *help = "", *group = "";
  /// Its place among a plan's settings, from 1. A plan saves only what shapes the model once the job has decided.
  int plan_place = 0;
  bool plan_needs_it = false;  // never a new option, which older plans lack

  /// On the command line: --name, but --no-name for a flag that is on.
  std::string flag() const;
  /// In Python and in plans: with underscores, and plural for ops and shapes.
  std::string key() const;
};

using Table = std::vector<Option>;

inline constexpr char kForNodes[] = "Advanced, for single nodes", kForGuard[] = "Advanced, for the guard";

/// The rows point into the argument.
Table table_of(QuantizeOptions& job);
Table table_of(RunOptions& run);

/// Throws InputError, with a suggestion, if there is none of that name.
Option find(const Table& table, const std::string& name);

}  // namespace qfuse::options
