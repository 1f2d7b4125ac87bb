// Reading values that are not in the pool's memory. A host that fails costs its replica, and when
// none is left the key is a miss.
#pragma once

#include "store/cluster/locating.h"
#include "store/session.h"

namespace npukit::store {

Whereabouts locate_for_transfer(Session& session, Keys keys);

std::vector<Status> fetch_values(Session& session, std::span<const GetItem> items);
// The same, for a caller who has located the items' keys already.
std::vector<Status> fetch_values(Session& session, std::span<const GetItem> items,
                                 const Whereabouts& where);

// Brings those of the keys that are on the pool's own disk into its memory, as far as they fit.
void restore_from_disk(Session& session, Keys keys);

// One value at one host.
struct FarValue {
  std::shared_ptr<Host> host;
  std::string key;
  std::uint64_t serial = 0;
  std::uint64_t size = 0;
};

struct FarPin {
  std::shared_ptr<const FarValue> value;
  std::shared_ptr<const void> pin;
};

enum class OwnDisk : std::uint8_t { Use, Skip };

std::vector<Result<FarPin>> pin_far(Session& session, Keys keys, std::chrono::milliseconds duration,
                                    OwnDisk own_disk);

}  // namespace npukit::store
