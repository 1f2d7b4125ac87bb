// Tracks this host's copy of each key, in memory or else on disk, for the directory.
#pragma once

#include <mutex>
#include <unordered_map>

#include "store/cache/change_stream.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store {

// It is thread-safe.
class CopyTable {
 public:
  // Reports every copy to the registrar, and then every change. Null stops that.
  void report_to(Registrar* registrar);

  void apply(std::span<const Event> events);

 private:
  static constexpr std::uint64_t kAbsent = UINT64_MAX;

  struct OwnCopies {
    std::uint64_t memory_size = kAbsent;
    std::uint64_t serial = 0;
    std::uint64_t disk_size = kAbsent;
    WallTime memory_put_at = 0;
    WallTime disk_put_at = 0;

    [[nodiscard]] std::optional<CopyInfo> info() const;
  };

  void flush();

  std::mutex mutex_;
  Registrar* registrar_ = nullptr;
  std::unordered_map<Digest, OwnCopies, Digest::Hash> copies_;
  std::vector<Change> changes_;
};

}  // namespace npukit::store
