// Working on some of a batch's items, which are named by their places in it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "store/tier/key.h"

namespace npukit::store {

template <typename T>
std::vector<T> pick(std::span<const T> all, std::span<const std::uint32_t> places) {
  std::vector<T> picked;
  picked.reserve(places.size());
  for (const std::uint32_t place : places) picked.push_back(all[place]);
  return picked;
}

template <typename T>
void scatter(std::vector<T> some, std::span<const std::uint32_t> places,
             std::type_identity_t<std::span<T>> all) {
  for (std::size_t at = 0; at < places.size(); ++at) all[places[at]] = std::move(some[at]);
}

template <typename Test>
std::vector<std::uint32_t> places_where(std::size_t count, Test test) {
  std::vector<std::uint32_t> places;
  for (std::uint32_t i = 0; i < count; ++i) {
    if (test(i)) places.push_back(i);
  }
  return places;
}

template <typename T>
std::vector<std::uint32_t> places_of_misses(std::span<const Result<T>> results) {
  return places_where(results.size(), [&](std::uint32_t i) { return is_miss(results[i]); });
}

}  // namespace npukit::store
