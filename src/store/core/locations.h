#pragma once

#include <memory>
#include <span>
#include <vector>

#include "store/core/backend.h"
#include "store/core/indices.h"

namespace npukit::store {

class Tier;

// A source is a part of a tier that can fail by itself, such as one host. It lives in a shared_ptr.
class Source : public std::enable_shared_from_this<Source> {
 public:
  Source(bool on_this_host, std::uint32_t host_rank, std::uint64_t host_pool_id)
      : is_local(on_this_host), rank(host_rank), pool_id(host_pool_id) {}
  virtual ~Source() = default;

  // Reads pass over a source that has stopped answering.
  [[nodiscard]] virtual bool is_down() const { return false; }

  // A local source's values are read through the pool, and then stay there.
  const bool is_local;
  const std::uint32_t rank;  // It is 0 for a local source.
  const std::uint64_t pool_id;
};

struct Location {
  std::uint32_t key;  // It is the key's index in the batch.
  Tier* tier;
  Source* source;
  CopyInfo info;
};

class Locations {
 public:
  // Tiers call these. `owner` keeps sources alive for as long as this object lives.
  void add(const Location& location) { all_.push_back(location); }
  void keep_alive(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }
  [[nodiscard]] std::span<const Location> found_so_far() const { return all_; }

  // Ends the search. Key i of the search becomes key indices[i] of a batch of `count` keys.
  void finish(Indices indices, std::size_t count, std::uint32_t own_rank);

  // The best copy comes first.
  [[nodiscard]] std::span<const Location> of(std::size_t key) const {
    if (all_.empty()) return {};
    return std::span(all_).subspan(starts_[key], starts_[key + 1] - starts_[key]);
  }

  // A failure means that there may be more copies, because a tier could not be asked.
  Status complete;
  // These keys have a copy at a source that is down or has left.
  std::vector<std::uint32_t> unreachable;

 private:
  std::vector<Location> all_;
  std::vector<std::uint32_t> starts_;
  std::vector<std::shared_ptr<const void>> owners_;
};

}  // namespace npukit::store
