// A disk tier in a temporary folder, around a small memory that evicts its oldest values.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "store/tiers/disk/backend/disk_backend.h"
#include "support/process.h"
#include "support/results.h"

namespace npukit::store {

// Bytes that depend on the seed throughout.
std::string make_value(std::uint64_t seed, std::size_t size);
std::string bytes_of(const Held& held);

// It stands still but for a nanosecond at each tick, unless the test moves it.
struct PoolTime {
  WallTime tick() { return ++now; }
  std::atomic<WallTime> now{1000};
};

class Memory : public Backend {
 public:
  std::uint64_t limit = 0;
  bool aligned = true;  // Or else each value lies in two pieces at odd addresses.
  std::function<void(const std::string& key, const CopyInfo& copy)> feed;
  // For tests that do something at the worst moment. They run without the lock.
  std::function<void()> after_internal_hold;
  std::function<void()> after_reserve;
  std::function<void()> before_describe;
  std::function<void(Held&, std::span<const Piece>)> before_staging;  // This one has the lock.
  std::atomic<int> reservations{0};
  // The tier's own pins keep a value's bytes but not its space. So what fits, and what is evicted,
  // does not depend on when the tier's threads run.
  std::atomic<int> internal_pins{0};

  PoolTime clock;

  // Replaces the key's value.
  bool put(const std::string& key, std::string_view bytes);
  bool has(std::string_view key);

  std::vector<std::optional<CopyInfo>> describe(Keys keys) override;
  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override;
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const Incoming> values) override;
  std::vector<Status> remove(Removals removals, RemovalScope scope) override;
  std::vector<Status> act(Action, Keys) override { return {Status()}; }
  [[nodiscard]] std::uint64_t capacity() const override { return limit; }

 private:
  struct Value;
  std::shared_ptr<Value> allocate(std::string_view key, std::uint64_t size);
  void publish(const std::shared_ptr<Value>& value);

  std::mutex mutex_;
  std::atomic<std::uint64_t> used_{0};
  std::uint64_t last_serial_ = 0;
  std::map<std::string, std::shared_ptr<Value>, std::less<>> values_;
};

class DiskTest : public testing::Test {
 public:
  ~DiskTest() override;

 protected:
  // Syncs cost nothing in the default place.
  explicit DiskTest(const std::string& parent = "/dev/shm/");

  void open();
  // As after a reboot: the memory is empty.
  void reopen();
  void settle();
  void drop_memory() {
    memory.remove({{Removal::of_everything(kEndOfTime)}}, RemovalScope::Memory);
  }

  // Numbered keys, whose bytes follow from the number.
  static std::string key(int number) { return "key-" + std::to_string(number); }
  void put_settled(int first, int end, std::size_t size);
  // How many of them can be read. Wrong bytes fail the test.
  int count_readable(int first, int end, std::size_t size);

  std::optional<std::string> get(std::string_view name);
  std::optional<CopyInfo> describe(std::string_view name);
  Status act(Action action, std::string_view name);
  Status remove(std::string_view name, Removal::Of what = Removal::Of::Key);
  Status clear() { return remove("", Removal::Of::Everything); }

  // Paths, sorted, so the oldest segment is first.
  [[nodiscard]] std::vector<std::string> files(std::string_view suffix = {}) const;
  [[nodiscard]] std::uint64_t folder_bytes() const;
  // What the `changed` callback has said.
  std::size_t announced();

  std::string root;
  DiskOptions options;
  Memory memory;
  std::unique_ptr<DiskBackend> tier;

 private:
  std::mutex announced_mutex_;
  std::map<std::uint64_t, std::uint64_t> announced_;
};

class RealDisk : public DiskTest {
 protected:
  RealDisk() : DiskTest(testing::TempDir()) {}
};

std::string contents_of(const std::string& path);
void write_file(const std::string& path, std::string_view content);

}  // namespace npukit::store
