// Gives namespaces their slots in the pool's table, and takes back those that nobody needs.
#pragma once

#include <mutex>
#include <unordered_map>

#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// Holds the namespaces that one client has open. It is thread-safe.
class OpenNamespaces {
 public:
  OpenNamespaces(Attachment& attachment, std::chrono::milliseconds timeout);

  // Only a namespace that is new to the pool takes a lock. Each success needs one close().
  Result<Namespace> open(NamespaceId id, std::string_view name);
  // Opens the record's namespace, unless the record has just gone to another.
  bool hold(NamespaceRecord& record, NamespaceId id);
  void close(const Namespace& space);

  // Tells whether the namespace is open in any client, holds values or has settings.
  [[nodiscard]] bool is_needed(const NamespaceRecord& record) const;

 private:
  // These need the pool file locked.
  Result<Namespace> open_locked(NamespaceId id, std::string_view name);
  Result<NamespaceRecord*> recycle();

  Attachment& attachment_;
  NamespaceTable& table_;
  const std::chrono::milliseconds timeout_;
  const std::size_t word_;  // These two say where this client's bit is.
  const std::uint64_t bit_;
  std::mutex mutex_;
  std::unordered_map<const NamespaceRecord*, std::size_t> uses_;
};

// The namespace must be open, or the pool file locked. One that is known only by its id is shown as
// "#" and that.
std::string name_of(const NamespaceRecord& record);

}  // namespace npukit::store
