// These are the hosts that take a drained host's values, and how much each may take.
#pragma once

#include <map>

#include "store/cache/cache.h"

namespace npukit::store {

struct Receiver {
  // This is a host's memory, or one namespace's quota there.
  struct Budget {
    std::int64_t free_bytes = 0;  // It goes below 0 once the host must evict.
    std::int64_t used_bytes = 0;
    std::int64_t may_evict = 0;
  };

  [[nodiscard]] bool has_space_for(const ListedValue& value);
  void reserve(const ListedValue& value);
  void release(const ListedValue& value);
  // A value that it has already is part of its share, or each further drain would take another.
  void count_as_taken(const ListedValue& value);
  void forbid_evicting();

  [[nodiscard]] std::string describe(const Error& refusal) const;

  std::shared_ptr<Host> host;
  std::shared_ptr<Peer> peer;
  DrainState drain = DrainState::Draining;
  Budget memory;
  std::map<NamespaceId, Budget> quotas;
  bool is_lost = false;
};

// The cluster loses `bytes` with this host, and so every host gives up the same share of its own
// values. If no host can take any, `problem` may say why.
std::vector<Receiver> find_receivers(Cache& cache, std::uint64_t bytes, Deadline end,
                                     std::string& problem);

}  // namespace npukit::store
