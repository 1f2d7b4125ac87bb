#include "native/http/side_table.h"

#include "base/errors.h"

namespace npukit::memcache {
namespace {

Failure not_found() { return fail(ErrorCode::NotFound, "Metadata key not found"); }

}  // namespace

Status SideTable::put(const std::string& key, std::string_view value) {
  const std::scoped_lock lock(mutex_);
  const auto old = entries_.find(key);
  const bool is_new = old == entries_.end();
  const std::size_t bytes =
      (is_new ? bytes_ + key.size() : bytes_ - old->second.size()) + value.size();
  if (bytes > kMaxBytes || (is_new && entries_.size() == kMaxEntries)) {
    return fail(ErrorCode::NoSpace, "The metadata table is full: it holds {} keys and {}",
                kMaxEntries, format_size(kMaxBytes));
  }
  std::string(value).swap(entries_[key]);  // Assigning would keep a longer value's memory.
  bytes_ = bytes;
  return {};
}

Result<std::string> SideTable::get(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return not_found();
  return found->second;
}

Status SideTable::remove(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto removed = entries_.extract(key);
  if (!removed) return not_found();
  bytes_ -= key.size() + removed.mapped().size();
  return {};
}

}  // namespace npukit::memcache
