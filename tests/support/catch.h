#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "qfuse/error.h"

/// The expression throws `Type`, and the message contains `words`.
#define CHECK_FAILS(expression, Type, words) \
  CHECK_THROWS_MATCHES(expression, Type, Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(words)))
