// Stands in for tests/support/catch.h when cross-compiling. Catch2 2 is one header, so it needs no build for Arm.
#pragma once

#include <catch2/catch.hpp>

#include "qfuse/error.h"

/// The expression throws `Type`, and the message contains `words`.
#define CHECK_FAILS(expression, Type, words)                                                \
  CHECK_THROWS_MATCHES(expression, Type, Catch::Predicate<Type>([&](const Type& error) {    \
                         return std::string(error.what()).find(words) != std::string::npos; \
                       }))
