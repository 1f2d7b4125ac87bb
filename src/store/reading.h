// Gets and views: find, pin, check, copy. Nothing here takes a lock that another process can hold.
#pragma once

#include "store/session.h"

namespace npukit::store {

Status read_one(Session& session, const GetItem& item);
void read_batch(Session& session, std::span<const GetItem> items, std::span<Status> results);

struct PinnedValue {
  std::shared_ptr<const void> pin;  // Keeps the session alive too.
  std::vector<ConstPiece> pieces;
};
Result<PinnedValue> pin_value(const std::shared_ptr<Session>& session, std::string_view key);

std::optional<ObjectInfo> describe(Session& session, std::string_view key);

}  // namespace npukit::store
