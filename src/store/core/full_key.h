// Outside the pool, a key travels as a full key: its namespace's id, and then its own bytes.
#pragma once

#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "store/core/key.h"

namespace npukit::store {

using Keys = std::span<const std::string_view>;

inline constexpr std::size_t kMaxFullKeyBytes = sizeof(NamespaceId) + kMaxKeyBytes;

struct FullKey {
  NamespaceId space = 0;
  std::string_view key;

  // A text that is too short to have both parts is all key.
  static FullKey parse(std::string_view text) {
    FullKey parts{0, text};
    if (text.size() <= sizeof(NamespaceId)) return parts;
    std::memcpy(&parts.space, text.data(), sizeof(NamespaceId));
    parts.key.remove_prefix(sizeof(NamespaceId));
    return parts;
  }
  void append_to(std::string& text) const {
    text.append(reinterpret_cast<const char*>(&space), sizeof space).append(key);
  }
  [[nodiscard]] std::string text() const {
    std::string whole;
    append_to(whole);
    return whole;
  }
};

// Holds the full keys of a batch.
class FullKeys {
 public:
  template <typename Items, typename KeyOf = std::identity>
  FullKeys(NamespaceId space, const Items& items, KeyOf key_of = {}) {
    std::size_t bytes = 0;
    for (const auto& item : items) bytes += sizeof space + std::invoke(key_of, item).size();
    text_.reserve(bytes);
    views_.reserve(std::size(items));
    for (const auto& item : items) {
      const std::size_t start = text_.size();
      FullKey{space, std::invoke(key_of, item)}.append_to(text_);
      views_.push_back(std::string_view(text_).substr(start));
    }
  }
  FullKeys(const FullKeys&) = delete;
  FullKeys& operator=(const FullKeys&) = delete;

  operator Keys() const { return views_; }
  std::string_view operator[](std::size_t i) const { return views_[i]; }

 private:
  std::string text_;
  std::vector<std::string_view> views_;
};

}  // namespace npukit::store
