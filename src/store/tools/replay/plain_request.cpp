#include "store/tools/replay/plain_request.h"

#include <algorithm>
#include <charconv>
#include <optional>

namespace npukit::store {
namespace {

// Takes tokens off the front of a line, and the blanks around them.
class PlainTokens {
 public:
  explicit PlainTokens(std::string_view line) : rest_(line) { skip(0); }

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

  bool take(char mark) {
    if (!rest_.starts_with(mark)) return false;
    skip(1);
    return true;
  }

  bool take_number(std::uint64_t& number) {
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    const auto digits = static_cast<std::size_t>(end - rest_.data());
    if (error != std::errc() || (digits > 1 && rest_.front() == '0')) return false;
    skip(digits);
    return true;
  }

  // Only one of printable ASCII, with no escapes.
  std::optional<std::string_view> take_name() {
    const std::size_t end = rest_.starts_with('"') ? rest_.find('"', 1) : std::string_view::npos;
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view name = rest_.substr(1, end - 1);
    const auto is_plain = [](unsigned char c) { return c >= ' ' && c <= '~' && c != '\\'; };
    if (!std::ranges::all_of(name, is_plain)) return std::nullopt;
    skip(end + 1);
    return name;
  }

  bool take_list(std::vector<std::uint64_t>& numbers) {
    if (!take('[')) return false;
    if (take(']')) return true;
    do {
      if (!take_number(numbers.emplace_back())) return false;
    } while (take(','));
    return take(']');
  }

 private:
  void skip(std::size_t bytes) {
    while (bytes < rest_.size() && (rest_[bytes] == ' ' || rest_[bytes] == '\r')) ++bytes;
    rest_.remove_prefix(bytes);
  }

  std::string_view rest_;
};

}  // namespace

bool read_plain_request(std::string_view line, std::vector<std::uint64_t>& ids) {
  ids.clear();
  PlainTokens tokens(line);
  if (!tokens.take('{')) return false;
  int lists = 0;
  do {
    const std::optional<std::string_view> name = tokens.take_name();
    if (!name || !tokens.take(':')) return false;
    const bool is_list = *name == "hash_ids";
    std::uint64_t unused = 0;
    if (!(is_list ? tokens.take_list(ids) : tokens.take_number(unused))) return false;
    if (is_list) ++lists;
  } while (tokens.take(','));
  return lists == 1 && tokens.take('}') && tokens.at_end();
}

}  // namespace npukit::store
