#include "store/core/group.h"

#include "base/errors.h"
#include "base/text.h"
#include "npukit/group.h"
#include "npukit/store.h"

namespace npukit {
namespace {

// A tag is ASCII's group separator, and then the member's number and the size, as in "03/08".
constexpr char kGroupSeparator = '\x1d';

}  // namespace

Result<std::vector<std::string>> group_keys(std::string_view name, std::size_t size) {
  if (size == 0 || size > kMaxGroupSize) {
    return fail(ErrorCode::InvalidArgument, "a group has 1 to {} keys", kMaxGroupSize);
  }
  if (name.empty() || name.size() > kMaxKeyBytes - kGroupTagBytes) {
    return fail(ErrorCode::InvalidArgument, "a group's name has 1 to {} bytes, and this one has {}",
                kMaxKeyBytes - kGroupTagBytes, name.size());
  }
  std::vector<std::string> keys;
  keys.reserve(size);
  for (std::size_t member = 0; member < size; ++member) {
    keys.push_back(fmt::format("{}{}{:02}/{:02}", name, kGroupSeparator, member, size));
  }
  return keys;
}

store::Group store::Group::of(std::string_view key) {
  if (key.size() <= kGroupTagBytes) return {key};
  const std::string_view tag = key.substr(key.size() - kGroupTagBytes);
  if (tag[0] != kGroupSeparator || tag[3] != '/') return {key};
  const auto member = parse_integer<std::uint32_t>(tag.substr(1, 2));
  const auto size = parse_integer<std::uint32_t>(tag.substr(4));
  if (!member || !size || *member >= *size || *size > kMaxGroupSize) return {key};
  return {key.substr(0, key.size() - kGroupTagBytes), *size};
}

}  // namespace npukit
