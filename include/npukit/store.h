// The KV-cache store: a cache of immutable byte values, shared by the processes of a host, and
// through an agent by those of a cluster.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/cluster.h"
#include "npukit/error.h"
#include "npukit/pool.h"

namespace npukit {

namespace store {
class Access;
class DraftState;
struct LeaseState;
}  // namespace store

// A key is any 1 to 256 bytes.
inline constexpr std::size_t kMaxKeyBytes = 256;

// Where a caller's pieces are.
enum class Memory {
  Host,
  Device,   // An accelerator's memory. On a machine with no accelerator, the same as Host.
  Auto,     // Ask the accelerator's runtime about the first piece.
  Checked,  // Ask about every piece, and fail unless they are all in one place.
};

struct ConstPiece {
  const void* data = nullptr;
  std::size_t size = 0;
};

struct Piece {
  void* data = nullptr;
  std::size_t size = 0;
};

// A value is the concatenation of its pieces. A reader may split it differently from its writer.
struct PutItem {
  std::string_view key;
  std::span<const ConstPiece> pieces;
  Memory memory = Memory::Host;
};

struct GetItem {
  std::string_view key;
  std::span<const Piece> pieces;
  Memory memory = Memory::Host;
};

struct StoreOptions {
  // Empty: $NPUKIT_POOL, else a name made from the user's id.
  std::string pool;
  // False: fail with NotFound instead of creating the pool.
  bool create = true;
  // If this call creates the pool, its fixed capacity in bytes. Joiners add nothing to such a pool.
  std::optional<std::uint64_t> size;
  // Bytes to add to a pool of no fixed size; 0 adds nothing. With neither `size` nor `lend`, a pool
  // that has no memory yet gets kDefaultPoolBytes.
  std::optional<std::uint64_t> lend;
  // Keep the pool after its last client has gone. NPUKIT_KEEP=1 does the same.
  bool keep = false;
  // Make a new pool that no other client can join, and whose memory is freed however the process
  // ends. It needs `size`; `pool`, `create` and `keep` are ignored. A forked child gets its own.
  bool private_pool = false;
  // The accelerator that this client works with. Its NUMA node is where memory is lent.
  std::optional<int> device;
  // If this call creates the pool, the most objects that it can hold. 0 picks a default.
  std::uint64_t max_objects = 0;
  // How long a put, remove or clear waits for another writer before it fails with Timeout.
  std::chrono::milliseconds timeout{5000};
};

// A stored value, read in place. It stays valid and unchanged for as long as the View lives, even
// if its key is removed or its Store closed. A forked child does not have its memory.
class View {
 public:
  // The value, in order. Usually one piece; more if the pool stored it in several extents.
  [[nodiscard]] std::span<const ConstPiece> pieces() const { return pieces_; }
  [[nodiscard]] std::uint64_t size() const;

 private:
  friend class Store;
  std::shared_ptr<const void> pin_;
  std::vector<ConstPiece> pieces_;
};

// Room for a value that is written in parts, such as layer by layer. Nobody sees it before it is
// committed. Copies share one draft, whose room is given back when the last goes or the process
// ends.
class Draft {
 public:
  [[nodiscard]] std::uint64_t size() const;
  // False if the key was stored already, or came earlier in the batch. Writing then succeeds and
  // does nothing.
  [[nodiscard]] bool wanted() const;

 private:
  friend class Store;
  Draft(std::shared_ptr<store::DraftState> state, bool is_repeat)
      : state_(std::move(state)), is_repeat_(is_repeat) {}
  std::shared_ptr<store::DraftState> state_;
  bool is_repeat_;
};

// A stored value that is read in parts. It stays readable for as long as a copy of the Lease lives,
// even if its key is removed, and never turns into another value.
class Lease {
 public:
  [[nodiscard]] std::uint64_t size() const;

 private:
  friend class Store;
  explicit Lease(std::shared_ptr<const store::LeaseState> state) : state_(std::move(state)) {}
  std::shared_ptr<const store::LeaseState> state_;
};

// The pieces lie back to back in the value, from `offset`.
struct WriteItem {
  const Draft& draft;
  std::uint64_t offset = 0;
  std::span<const ConstPiece> pieces;
  Memory memory = Memory::Host;
};

struct ReadItem {
  const Lease& lease;
  std::uint64_t offset = 0;
  std::span<const Piece> pieces;
  Memory memory = Memory::Host;
};

// One client of a pool. All calls may be made from any thread at once, and in a forked child.
// Look-ups and reads that hit in the pool's memory never wait for another client. If the pool has
// an agent, those that miss go on to its disk and to other hosts. No call touches a caller's memory
// after it has returned. Batch calls give one result per item, in order.
class Store {
 public:
  // Attaches to the pool, creating it if need be. The destructor detaches.
  static Result<Store> open(const StoreOptions& options = {});

  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();

  // Stores the value, evicting what it needs. If the key is there already, the first value stays
  // and the call succeeds.
  Status put(std::string_view key, std::span<const std::byte> value);
  Status put(const PutItem& item);
  // List a prefix's blocks first to last: later items are evicted before earlier ones.
  std::vector<Status> put_batch(std::span<const PutItem> items);
  // An item succeeds once it has all its replicas. With too few hosts, nothing is written.
  std::vector<Status> put_batch_to(std::span<const PutItem> items, const Placement& placement);

  // A miss is NotFound.
  Result<std::vector<std::byte>> get(std::string_view key);
  // The pieces must add up to the value's size. After NotFound or SizeMismatch they are untouched,
  // unless another host failed in the middle of sending it.
  Status get(const GetItem& item);
  std::vector<Status> get_batch(std::span<const GetItem> items);
  // Pins the value, so that it cannot be evicted, and gives access without a copy. A value that is
  // on another host is copied into this process.
  Result<View> view(std::string_view key);

  // Reserves room for each value, evicting what it needs. If not all fit, the first ones do.
  std::vector<Result<Draft>> draft_batch(std::span<const std::string_view> keys,
                                         std::span<const std::uint64_t> sizes);
  // Parts may come in any order, and from several threads.
  std::vector<Status> write_batch(std::span<const WriteItem> items);
  // Stores the values, after any write under way. One with a part missing is refused, and stays
  // open. List a prefix's blocks first to last.
  std::vector<Status> commit_batch(std::span<const Draft> drafts);

  // Pins each value, and counts as one read of it. A miss is NotFound.
  std::vector<Result<Lease>> lease_batch(std::span<const std::string_view> keys);
  std::vector<Status> read_batch(std::span<const ReadItem> items);

  // Look-ups do not count as use, and a key that is too long or empty is simply absent.
  Result<bool> exists(std::string_view key);
  Result<std::vector<bool>> exists_batch(std::span<const std::string_view> keys);
  // How many keys, from the first, are all stored.
  Result<std::size_t> longest_prefix(std::span<const std::string_view> keys);
  // Nothing for a miss. A value that is not in the pool's memory has the serial 0.
  Result<std::optional<ObjectInfo>> info(std::string_view key);
  // Every copy of each key, the nearest first. Unlike other look-ups, it always asks the directory.
  Result<std::vector<std::vector<Replica>>> replicas(std::span<const std::string_view> keys);

  // A missing key is NotFound. A pinned value is hidden at once and freed after its last reader.
  // In a cluster it is Unreachable unless every host that has the key has dropped it.
  Status remove(std::string_view key);
  std::vector<Status> remove_batch(std::span<const std::string_view> keys);
  // Removes every key of the pool, its disk and its cluster, whoever stored it.
  Status clear();
  // The same for the pool and its disk alone. Other hosts keep their copies.
  Status clear_local();

  // Move values from disk to memory, and back, at each host that has them. Unsupported without a
  // disk.
  std::vector<Status> prefetch(std::span<const std::string_view> keys);
  std::vector<Status> evict(std::span<const std::string_view> keys);

  // The keys in the pool's memory that begin with `prefix`, in no particular order.
  Result<std::vector<std::string>> keys(std::string_view prefix = {});
  Result<PoolStats> stats();
  // Verifies the pool's invariants, and describes each that does not hold. Writers wait meanwhile.
  Result<std::vector<std::string>> check();

  // Makes this client the pool's agent, for as long as it lives. Busy if the pool has one.
  Status serve(const AgentOptions& options);
  Result<AgentStatus> agent_status();
  // The cluster's live hosts by rank, or this one alone. Unreachable while the directory is down.
  Result<std::vector<HostInfo>> hosts();
  Result<Traffic> traffic();

  // Lends memory after the fact, as StoreOptions::lend and StoreOptions::device do.
  Status lend(std::optional<std::uint64_t> bytes, std::optional<int> device = {});
  // Optional: does the one-time set-up for copies to and from this memory now, not on first use.
  Status prepare(ConstPiece memory);

  [[nodiscard]] const std::string& pool_name() const;

 private:
  friend class store::Access;
  class Client;
  explicit Store(std::unique_ptr<Client> client);
  std::unique_ptr<Client> client_;
};

}  // namespace npukit
