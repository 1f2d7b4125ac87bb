// What a host has under each key, in memory or else on disk, as the directory should list it.
#pragma once

#include <mutex>
#include <unordered_map>

#include "store/agent/feed.h"
#include "store/directory/registrar.h"

namespace npukit::store {

// Thread-safe.
class Catalogue {
 public:
  // The registrar hears of all that is here, and then of every change. Null ends that.
  void report_to(Registrar* registrar);

  void memory_changed(std::span<const Movement> movements);
  void disk_changed(const Digest& key, std::optional<std::uint64_t> size);

 private:
  static constexpr std::uint64_t kAbsent = UINT64_MAX;

  struct Copies {
    std::uint64_t memory_size = kAbsent;
    std::uint64_t serial = 0;
    std::uint64_t disk_size = kAbsent;

    [[nodiscard]] std::optional<Listing> listing() const;
  };

  template <typename Edit>
  void edit(const Digest& key, Edit apply);
  void flush();

  std::mutex mutex_;
  Registrar* registrar_ = nullptr;
  std::unordered_map<Digest, Copies, Digest::Hash> copies_;
  std::vector<Change> changes_;
};

}  // namespace npukit::store
