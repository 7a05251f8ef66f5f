#pragma once

#include <clocale>

namespace qfuse::io {

/// Gives this thread the C locale while it lives. ONNX keeps its function bodies as text and reads their numbers with
/// strtof, when its schemas are first used and when a body is built. Under a host's decimal comma, 0.5 would be 0.
class CLocale {
 public:
  CLocale() : previous_(uselocale(plain())) {}
  CLocale(const CLocale&) = delete;
  CLocale& operator=(const CLocale&) = delete;
  ~CLocale() { uselocale(previous_); }

 private:
  static locale_t plain() {
    static locale_t locale = newlocale(LC_ALL_MASK, "C", nullptr);
    return locale;
  }

  locale_t previous_;
};

}  // namespace qfuse::io
