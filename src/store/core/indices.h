#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "store/core/key.h"

namespace npukit::store {

using Indices = std::span<const std::uint32_t>;

template <typename T>
std::vector<T> pick(std::span<const T> all, Indices indices) {
  std::vector<T> picked;
  picked.reserve(indices.size());
  for (const std::uint32_t index : indices) picked.push_back(all[index]);
  return picked;
}

template <typename T>
void scatter(std::vector<T> some, Indices indices, std::type_identity_t<std::span<T>> all) {
  for (std::size_t at = 0; at < indices.size(); ++at) all[indices[at]] = std::move(some[at]);
}

template <typename Test>
std::vector<std::uint32_t> indices_where(std::size_t count, Test test) {
  std::vector<std::uint32_t> indices;
  for (std::uint32_t i = 0; i < count; ++i) {
    if (test(i)) indices.push_back(i);
  }
  return indices;
}

inline std::vector<std::uint32_t> all_indices(std::size_t count) {
  return indices_where(count, [](std::uint32_t) { return true; });
}

template <typename T>
std::vector<std::uint32_t> indices_of_misses(std::span<const Result<T>> results) {
  return indices_where(results.size(), [&](std::uint32_t i) { return is_miss(results[i]); });
}

}  // namespace npukit::store
