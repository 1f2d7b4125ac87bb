// Moving bytes between a caller's memory, which may be a device's, and one host.
#pragma once

#include <span>
#include <vector>

#include "store/cluster/links.h"
#include "store/session.h"

namespace npukit::store {

struct FetchItem {
  std::string_view key;
  std::span<const Piece> pieces;
  Memory memory = Memory::Host;
  std::optional<Fetch::Range> range;
};

// The items must be valid. Host memory goes straight to and from the connection, and a device's
// passes through a buffer.
std::vector<Status> fetch_from(Session& session, Host& host, std::span<const FetchItem> items);
std::vector<Status> send_to(Session& session, Host& host, std::span<const PutItem> items);

}  // namespace npukit::store
