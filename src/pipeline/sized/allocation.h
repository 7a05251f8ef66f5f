// Spends a number of bytes where they take away the most damage. It knows no graph.
#pragma once

#include <span>
#include <vector>

namespace qfuse::pipeline {

/// One way to store a weight.
struct Offer {
  double bytes;
  double damage;
};

using Offers = std::vector<Offer>;

double least_bytes(std::span<const Offers> weights);

/// The index of an offer for each weight, with the least damage that it finds within `bytes`. If even the smallest
/// offers take more, it returns those.
std::vector<std::size_t> allocate(std::span<const Offers> weights, double bytes);

}  // namespace qfuse::pipeline
