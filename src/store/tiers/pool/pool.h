#pragma once

#include <memory>

#include "store/core/copy/copier.h"
#include "store/tiers/pool/agent_link.h"
#include "store/tiers/pool/memory/arenas.h"
#include "store/tiers/pool/metrics.h"
#include "store/tiers/pool/namespaces.h"

namespace npukit::store {

// One step of a batch pins, or reserves under one hold of the lock, at most this many keys.
inline constexpr std::size_t kStepKeys = 4096;

bool asks_to_keep(const StoreOptions& options);

// A forked child must neither use nor destroy its parent's object, whose threads and locks it does
// not have. This deleter sees to the second.
template <typename T>
void delete_unless_inherited(T* object) {
  if (!object->inherited()) std::default_delete<T>()(object);
}

// It keeps the namespace in the table, and the pool attached.
using OpenNamespace = std::shared_ptr<const Namespace>;

class Pool : public std::enable_shared_from_this<Pool> {
 public:
  static Result<std::shared_ptr<Pool>> open(const StoreOptions& options, AttachOptions::Mode mode);
  Pool(std::unique_ptr<Attachment> attached, const StoreOptions& options);

  [[nodiscard]] bool inherited() const { return fork_count_ != fork_count(); }
  Status lend(std::optional<std::uint64_t> bytes, std::optional<int> device);
  // The name may be left out if it is not known.
  Result<OpenNamespace> open_namespace(NamespaceId id, std::string_view name = {});
  // It is 0 outside a cluster.
  [[nodiscard]] std::uint32_t rank() const {
    return control.has(ControlBlock::kJoined) ? control.rank.load() - 1 : 0;
  }

  static constexpr std::uint64_t kFirstForeignSerial = std::uint64_t{1} << 62;
  // Returns a serial for a value that is in no arena. It is NoSpace once 4 EiB have had one.
  [[nodiscard]] Result<std::uint64_t> foreign_serial(std::uint64_t size) const;

  const std::unique_ptr<Attachment> attachment;
  Index& index;
  ControlBlock& control;
  PoolClock& clock;
  const std::chrono::milliseconds timeout;
  std::atomic<int> numa_node;  // This client's values go there if it has the space.
  std::atomic<bool> warned_of_memory{false};
  ArenaMappings arenas;
  HeldPins held_pins;
  HeldPins brief_pins;
  Copier copier;
  const Metrics metrics;
  AgentLink agent;
  OpenNamespaces namespaces;

 private:
  const std::uint32_t fork_count_ = fork_count();
};

}  // namespace npukit::store
