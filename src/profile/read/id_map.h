// Looking up a table's rows by their ids.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace npukit::profile {

// A sorted list. The profiler's ids mostly count up, and are mostly asked for in order, so a guess
// usually saves the search. A hash table would cost a cache miss for each task.
template <typename Value>
class IdMap {
 public:
  using Item = std::pair<std::int64_t, Value>;

  void reserve(std::size_t count) { items_.reserve(count); }
  void add(std::int64_t id, Value value) { items_.emplace_back(id, std::move(value)); }

  // Comes between the last add() and the first find().
  void sort() {
    if (!std::ranges::is_sorted(items_, {}, &Item::first)) {
      std::ranges::stable_sort(items_, {}, &Item::first);
    }
  }

  // Null if there is none.
  Value* find(std::int64_t id) {
    if (items_.empty()) return nullptr;
    const std::size_t if_dense =
        static_cast<std::size_t>(id) - static_cast<std::size_t>(items_[0].first);
    if (if_dense < items_.size() && items_[if_dense].first == id) return &items_[if_dense].second;
    const bool is_next = (next_ == 0 || items_[next_ - 1].first < id) &&
                         (next_ == items_.size() || id <= items_[next_].first);
    if (!is_next) next_ = std::ranges::lower_bound(items_, id, {}, &Item::first) - items_.begin();
    if (next_ == items_.size() || items_[next_].first != id) return nullptr;
    return &items_[next_++].second;
  }

  [[nodiscard]] std::vector<Item>& items() { return items_; }

 private:
  std::vector<Item> items_;
  std::size_t next_ = 0;  // Follows the item that was found last.
};

}  // namespace npukit::profile
