#include "topology/visible_devices.h"

#include <algorithm>
#include <functional>

#include "base/errors.h"
#include "base/literal.h"
#include "base/text.h"

namespace npukit::topology {
namespace {

// Leaves in `list` the first item that is no id, and all that follows it.
std::vector<int> take_leading_ids(std::string_view& list) {
  std::vector<int> ids;
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    const auto id = parse_integer<int>(item);
    if (!id || item.starts_with('-')) break;
    ids.push_back(*id);
    list.remove_prefix(std::min(item.size() + 1, list.size()));
  }
  return ids;
}

bool is_rising(const std::vector<int>& ids) {
  return std::ranges::adjacent_find(ids, std::greater_equal{}) == ids.end();
}

}  // namespace

std::vector<int> devices_seen_by_cann(std::string_view list) {
  const std::vector<int> ids = take_leading_ids(list);
  return is_rising(ids) ? ids : std::vector<int>{};
}

Result<std::vector<int>> parse_visible_devices(std::string_view list) {
  std::string_view rest = list;
  std::vector<int> ids = take_leading_ids(rest);
  if (rest.empty() && is_rising(ids)) return ids;
  return fail(ErrorCode::InvalidArgument,
              "{}={} is malformed: {}; list each id once, in rising order and without spaces, such "
              "as 0,2,3",
              kVisibleDevicesVariable, as_literal(list),
              rest.empty() ? "CANN sees no device unless the ids rise"
                           : fmt::format("{} is not a device id, and CANN stops reading there",
                                         as_literal(rest.substr(0, rest.find(',')))));
}

}  // namespace npukit::topology
