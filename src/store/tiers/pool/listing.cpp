#include "store/tiers/pool/listing.h"

namespace npukit::store {
namespace {

constexpr std::size_t kKeysPerScan = 8192;
// Larger pages take fewer passes over the index, so a listing takes half of what others have left.
constexpr std::int64_t kBytesOfAllPages = 64 * kMiB;
constexpr std::int64_t kLeastPageBytes = kMiB / 2;
// It covers a string, its place in a vector that has grown, and the allocator's header.
constexpr std::uint64_t kBytesAroundKey = 80;

class PageBudget {
 public:
  PageBudget() {
    std::int64_t left = left_.load();
    do {
      bytes_ = std::max(left / 2, kLeastPageBytes);
    } while (!left_.compare_exchange_weak(left, left - bytes_));
  }
  PageBudget(const PageBudget&) = delete;
  PageBudget& operator=(const PageBudget&) = delete;
  ~PageBudget() { left_ += bytes_; }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  static inline std::atomic<std::int64_t> left_{kBytesOfAllPages};
  std::int64_t bytes_ = 0;
};

// Returns the entry's key if it is a live one of the namespace, and is_wanted(key).
template <typename IsWanted>
std::optional<std::string> key_at(const Pool& pool, const Namespace& space, WallTime dead_until,
                                  EntryId id, IsWanted is_wanted) {
  // Most keys are turned down by their bytes, which saves reading the rest of the entry.
  std::optional<std::string> key = pool.index.entries.live_key(id);
  if (!key || !is_wanted(*key)) return std::nullopt;
  const auto value = pool.index.live_value(id);
  if (!value || value->key != *key || value->space != space.id || value->put_at <= dead_until) {
    return std::nullopt;
  }
  return key;
}

// Keeps the smallest of the keys that it is given, as many as fit.
struct KeyPage {
  void add(std::string key) {
    used_bytes += key.size() + kBytesAroundKey;
    keys.push_back(std::move(key));
    if (used_bytes <= max_bytes || keys.size() < 2) return;
    const auto cut = keys.begin() + std::ssize(keys) * 3 / 4;
    std::nth_element(keys.begin(), cut, keys.end());
    end = *cut;
    for (auto at = cut; at != keys.end(); ++at) used_bytes -= at->size() + kBytesAroundKey;
    keys.erase(cut, keys.end());
  }

  std::uint64_t max_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::vector<std::string> keys;
  std::optional<std::string> end;  // This key and all larger ones are left for the next page.
};

}  // namespace

// The cursor counts the slabs that have been read.
std::vector<std::string> scan_keys(Pool& pool, const Namespace& space, std::string_view prefix,
                                   std::uint64_t& cursor) {
  const WallTime dead_until = space.record->dead_until(pool.clock);
  const auto has_prefix = [&](std::string_view key) { return key.starts_with(prefix); };
  std::vector<std::string> keys;
  while (keys.size() < kKeysPerScan && cursor < pool.index.entries.slabs()) {
    pool.index.entries.for_each_in_slab(static_cast<std::uint32_t>(++cursor), [&](EntryId id) {
      if (auto key = key_at(pool, space, dead_until, id, has_prefix))
        keys.push_back(std::move(*key));
    });
  }
  return keys;
}

void for_each_sorted_key(Pool& pool, const Namespace& space, std::string_view prefix,
                         const std::function<bool(std::string_view)>& visit,
                         std::optional<std::uint64_t> page_bytes) {
  std::string last;  // No key is empty, so all come after this.
  for (bool is_cut_short = true; is_cut_short;) {
    const PageBudget budget;
    KeyPage page{.max_bytes = page_bytes.value_or(budget.bytes())};
    const WallTime dead_until = space.record->dead_until(pool.clock);
    const auto is_wanted = [&](std::string_view key) {
      return key > last && (!page.end || key < *page.end) && key.starts_with(prefix);
    };
    pool.index.entries.for_each([&](EntryId id) {
      if (auto key = key_at(pool, space, dead_until, id, is_wanted)) page.add(std::move(*key));
    });
    std::ranges::sort(page.keys);
    for (std::string& key : page.keys) {
      // A key that was removed and put again during the pass may have been read twice.
      if (key == last) continue;
      if (!visit(key)) return;
      last = std::move(key);
    }
    is_cut_short = page.end.has_value();
  }
}

}  // namespace npukit::store
