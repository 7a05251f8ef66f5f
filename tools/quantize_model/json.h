// Pieces of JSON that several commands print.
#pragma once

#include <nlohmann/json.hpp>

#include "results.h"

namespace qfuse::cli {

using Json = nlohmann::ordered_json;

/// The fields behind the schema's version.
std::string document(const Json& fields);

Json decibels(double value);
Json or_null(std::optional<double> value);
Json output_json(const OutputError& output);

Json job_json(const QuantizeOutcome& outcome);
Json reference_json(const Comparison& comparison);
Json judgement_json(const Judgement& judgement);

template <class Item, class Convert>
Json array_of(const std::vector<Item>& items, Convert convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

}  // namespace qfuse::cli
