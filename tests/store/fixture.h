// What the store's tests share: a pool of their own, and values that prove themselves.
#pragma once

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "base/size.h"
#include "npukit/store.h"
#include "support/process.h"
#include "support/results.h"

namespace npukit::test {

using Bytes = std::vector<std::byte>;
using Names = std::vector<std::string>;

// Bytes that follow from the key and the size, so any reader can check them.
Bytes value_for(std::string_view key, std::size_t size);
// "prefix0", "prefix1", ...
Names names(const std::string& prefix, std::size_t count);
std::vector<std::string_view> views_of(const Names& keys);

Status put(Store& store, std::string_view key, std::size_t size);
// One batch. The first failure, if there is one.
Status put_all(Store& store, const Names& keys, std::size_t size);
testing::AssertionResult holds(Store& store, std::string_view key, std::size_t size);
std::size_t count_stored(Store& store, const Names& keys);

// A random put, get, view or removal of some of `key_count` keys. Each must work or be a miss, and
// every byte read is checked.
testing::AssertionResult random_operation(Store& store, std::mt19937_64& random,
                                          std::size_t key_count);

// The invariants hold, and once emptied the pool has all of its space and no pins.
testing::AssertionResult nothing_is_lost(Store& store);

// This process raises `signal` when it reaches the named step for the `nth` time.
void signal_at(int signal, const std::string& step, int nth = 1);

class PoolTest : public testing::Test {
 protected:
  PoolTest();
  void TearDown() override;

  static std::uint64_t default_max_objects(std::optional<std::uint64_t> size);
  void create(std::uint64_t size) const;
  [[nodiscard]] Result<Store> try_open(StoreOptions options) const;
  [[nodiscard]] Store open(StoreOptions options = {.lend = 0}) const;
  [[nodiscard]] std::string file_path() const { return "/dev/shm/npukit-" + pool + ".pool"; }
  [[nodiscard]] std::size_t segment_count() const;
  [[nodiscard]] bool left_nothing() const;
  [[nodiscard]] std::optional<PoolListing> listing() const;

  const std::string pool;
};

}  // namespace npukit::test
