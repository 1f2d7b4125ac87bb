// Reading and looking up across the tiers. Only what the pool's memory lacks is sought further.
#pragma once

#include "store/cluster/fetching.h"
#include "store/cluster/locating.h"
#include "store/reading.h"

namespace npukit::store {

void count_misses(const Session& session, std::uint64_t keys);

// `results` starts as all successes.
void get_values(Session& session, std::span<const GetItem> items, std::span<Status> results);
Status get_value(Session& session, const GetItem& item);

// A get for a caller who learns the values' sizes first. The two steps share one look-up beyond the
// pool's memory. The session and the keys must outlive it.
class SizedGet {
 public:
  SizedGet(Session& session, Keys keys);

  // 0 for a miss.
  [[nodiscard]] std::span<const std::uint64_t> sizes() const { return sizes_; }
  // Into host memory of those sizes. SizeMismatch if a key has got another value meanwhile.
  [[nodiscard]] std::vector<Status> into(std::span<const Piece> buffers) const;

 private:
  Session& session_;
  Keys keys_;
  std::vector<std::uint64_t> sizes_;
  std::vector<std::uint32_t> missing_;  // From the pool's memory.
  std::optional<Whereabouts> where_;    // Of those.
};

std::vector<bool> find_stored(Session& session, Keys keys);
std::size_t count_leading(Session& session, Keys keys);

enum class Replicas {
  Nearest,  // For a key in the pool's memory, nobody else is asked.
  All,
};
// Each key's best first.
std::vector<std::vector<Replica>> list_replicas(Session& session, Keys keys, Replicas wanted,
                                                Patience patience);

}  // namespace npukit::store
