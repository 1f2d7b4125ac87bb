// A number is packed as 8 bytes. A text or a list is its length, and then its contents, with a text
// padded to a multiple of 8. A struct lists its fields in a member `void fields(auto& archive)`.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/size.h"

namespace npukit::store {

class Packer {
 public:
  void operator()(auto&... values) { (add(values), ...); }

  std::string bytes;

 private:
  void add(std::integral auto& number) {
    const auto word = static_cast<std::uint64_t>(number);
    bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  void add(std::string& text) {
    std::size_t size = text.size();
    add(size);
    bytes.append(text).resize(round_up(bytes.size(), sizeof size));
  }
  template <typename Item>
  void add(std::vector<Item>& items) {
    std::size_t size = items.size();
    add(size);
    for (Item& item : items) add(item);
  }
  template <typename Struct>
    requires std::is_aggregate_v<Struct>
  void add(Struct& value) {
    value.fields(*this);
  }
};

// Any bytes can be unpacked. Past their end every field is empty, so fields can be added there.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}
  void operator()(auto&... values) { (take(values), ...); }

 private:
  std::string_view next(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(std::min<std::size_t>(round_up(taken.size(), 8), rest_.size()));
    return taken;
  }
  template <std::integral Number>
  void take(Number& number) {
    std::uint64_t word = 0;
    next(sizeof word).copy(reinterpret_cast<char*>(&word), sizeof word);
    number = static_cast<Number>(word);
  }
  void take(std::string& text) {
    std::size_t size = 0;
    take(size);
    text = next(size);
  }
  template <typename Item>
  void take(std::vector<Item>& items) {
    std::size_t size = 0;
    take(size);
    items.clear();
    while (items.size() < size && !rest_.empty()) take(items.emplace_back());
  }
  template <typename Struct>
    requires std::is_aggregate_v<Struct>
  void take(Struct& value) {
    value.fields(*this);
  }

  std::string_view rest_;
};

template <typename T>
std::string pack(T value) {
  Packer packer;
  packer(value);
  return std::move(packer.bytes);
}

template <typename T>
T unpack(std::string_view bytes) {
  T value{};
  Unpacker{bytes}(value);
  return value;
}

}  // namespace npukit::store
