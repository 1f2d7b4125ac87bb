// Keys as the store holds them. An engine's identity goes before each, unless it alone has the
// namespace. The GIL guards the prefix.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keys.h"

namespace npukit::python {

void set_key_prefix(std::string prefix);

// A key that is not valid stays as it is, so that it fails as it would without a prefix.
class ClientKey {
 public:
  explicit ClientKey(nb::handle key);
  operator std::string_view() const { return text_.empty() ? std::string_view(given_) : text_; }

 private:
  Key given_;
  std::string text_;
};

class ClientKeys {
 public:
  explicit ClientKeys(nb::handle keys);
  ClientKeys(const ClientKeys&) = delete;
  ClientKeys& operator=(const ClientKeys&) = delete;

  operator std::span<const std::string_view>() const { return views(); }
  [[nodiscard]] const std::vector<std::string_view>& views() const {
    return views_.empty() ? given_.views() : views_;
  }
  [[nodiscard]] std::size_t size() const { return given_.size(); }

 private:
  Keys given_;
  std::string text_;
  std::vector<std::string_view> views_;
};

}  // namespace npukit::python
