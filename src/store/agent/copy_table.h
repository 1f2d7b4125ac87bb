// What a host has under each key, in memory or else on disk, as the directory should list it.
#pragma once

#include <mutex>
#include <unordered_map>

#include "store/cache/change_stream.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store {

// Thread-safe.
class CopyTable {
 public:
  // The registrar hears of all that is here, and then of every change. Null ends that.
  void report_to(Registrar* registrar);

  void apply(std::span<const Event> events);

 private:
  static constexpr std::uint64_t kAbsent = UINT64_MAX;

  struct OwnCopies {
    std::uint64_t memory_size = kAbsent;
    std::uint64_t serial = 0;
    std::uint64_t disk_size = kAbsent;

    [[nodiscard]] std::optional<CopyInfo> info() const;
  };

  void flush();

  std::mutex mutex_;
  Registrar* registrar_ = nullptr;
  std::unordered_map<Digest, OwnCopies, Digest::Hash> copies_;
  std::vector<Change> changes_;
};

}  // namespace npukit::store
