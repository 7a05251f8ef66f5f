#include "api/job/prices.h"

namespace qfuse::job {
namespace {

/// The time that each treatment adds to a product, as a share of its time on integers; measured in ONNX Runtime.
constexpr double kAddedTime[] = {0, 0.01, 0.15, 1.5, 3};

/// An op without a weight, against the mean product.
constexpr double kPlainOpTime = 0.2;

double weights_in(const qdq::Product& product) { return static_cast<double>(product.weight().size()); }

/// Products that share a weight are one layer, applied several times.
double layers_in(const qdq::Product& product) { return 1 / static_cast<double>(product.node->input(1)->uses().size()); }

}  // namespace

PriceList::PriceList(const Diagnosis& diagnosis) : facts_(diagnosis) {
  for (const qdq::Product& product : facts_.placement.products) {
    total_work_ += work_of(product);
    total_bytes_ += weights_in(product) / (facts_.is_narrow(product) ? 2 : 1);
  }
}

double PriceList::work_of(const qdq::Product& product) const {
  const calibrate::Sensitivity* output = facts_.observations.sensitivity_of(product.output());
  const double pixels = output ? output->elements() / static_cast<double>(product.layout.channels) : 1;
  return pixels * weights_in(product);
}

/// Of the time of `count` layers. One with little arithmetic still costs its memory traffic.
double PriceList::time_share(const qdq::Product& product, double count) const {
  return (work_of(product) / total_work_ + 1 / count) / 2;
}

bool PriceList::stays_float(const qdq::Product& product) const {
  return product.node->is("ConvTranspose") && !facts_.settings.runtime().integer_conv_transpose;
}

bool PriceList::is_on_integers(const qdq::Product& product) const {
  return product.treatment < Treatment::relaxed && !stays_float(product);
}

Ladder PriceList::treatments(const qdq::Product* product) const {
  const auto count = static_cast<double>(facts_.placement.products.size());
  Ladder ladder;
  if (!product) {
    ladder.prices.assign(std::size(kAddedTime), {kPlainOpTime / count});
    ladder.prices[0] = {};
    return ladder;
  }
  const std::size_t current = level_of(product->treatment);
  const double share = time_share(*product, count) * (stays_float(*product) ? 0.1 : 1);
  for (std::size_t level = 0; level < std::size(kAddedTime); ++level) {
    const bool floats = level == level_of(Treatment::excluded);
    const double size = floats ? 3 * weights_in(*product) / total_bytes_ : 0;
    ladder.prices.push_back(
        {level <= current ? 0 : share * (kAddedTime[level] - kAddedTime[current]) + size,
         level >= level_of(Treatment::relaxed) && is_on_integers(*product) ? layers_in(*product) : 0,
         floats ? layers_in(*product) : 0});
  }
  return ladder;
}

/// The node then takes about twice its time.
Ladder PriceList::wider_activations(const qdq::Product* product) const {
  const double count = static_cast<double>(facts_.placement.products.size()) + 1;
  return {{{}, {.effort = product ? time_share(*product, count) : kPlainOpTime / count}}};
}

Ladder PriceList::wider_weights(const qdq::Product& product) const {
  const double bytes = weights_in(product) / 2;
  return {{{}, {.effort = bytes / total_bytes_, .bytes = bytes}}};
}

Price PriceList::budget(bool cheap_only) const {
  constexpr double kSlack = 1e-6;                // for sums of fractions of layers
  double count = 0, on_integers = 0, spent = 0;  // the bytes are those of layers that were widened before
  for (const qdq::Product& product : facts_.placement.products) {
    count += layers_in(product);
    on_integers += is_on_integers(product) ? layers_in(product) : 0;
    const qdq::NodeChoice choice = facts_.choice_of(*product.node);
    if (choice.weights && !choice.pinned) spent += weights_in(product) / 2;
  }
  const double bytes = std::max((total_bytes_ - spent) * facts_.settings.growth() - spent, 0.0);
  if (cheap_only) return {INFINITY, 0, 0, bytes};
  return {INFINITY, std::max(on_integers - std::ceil(facts_.settings.min_integer * count - kSlack), 0.0) + kSlack,
          count / 4, bytes};
}

}  // namespace qfuse::job
