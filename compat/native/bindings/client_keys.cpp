#include "native/bindings/client_keys.h"

#include <fmt/core.h>

#include <iterator>

#include "store/core/key.h"

namespace npukit::python {
namespace {

constexpr std::size_t kHashCharacters = 32;

std::string key_prefix;

// A key that does not fit ends in its hash. Its separator differs, so no short key equals it.
void append_prefixed(std::string& text, std::string_view key) {
  const std::size_t max_bytes = kMaxKeyBytes - key_prefix.size() - 1;
  const bool fits = key.size() <= max_bytes;
  text += key_prefix;
  text += fits ? ':' : '#';
  text += fits ? key : key.substr(0, max_bytes - kHashCharacters);
  if (fits) return;
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  fmt::format_to(std::back_inserter(text), "{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace

void set_key_prefix(std::string prefix) { key_prefix = std::move(prefix); }

ClientKey::ClientKey(nb::handle key) : given_(key) {
  if (!key_prefix.empty() && store::is_valid_key(given_)) append_prefixed(text_, given_);
}

ClientKeys::ClientKeys(nb::handle keys) : given_(keys) {
  if (key_prefix.empty()) return;
  views_ = given_.views();
  std::size_t bytes = 0;
  for (const std::string_view key : views_) bytes += key_prefix.size() + 1 + key.size();
  text_.reserve(bytes);  // The text then never moves.
  for (std::string_view& key : views_) {
    if (!store::is_valid_key(key)) continue;
    const std::size_t start = text_.size();
    append_prefixed(text_, key);
    key = std::string_view(text_).substr(start);
  }
}

}  // namespace npukit::python
