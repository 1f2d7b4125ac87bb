// The KV-cache store is a cache of immutable byte values. The processes of a host share it, and
// through an agent so do those of a cluster.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/cluster.h"
#include "npukit/error.h"
#include "npukit/namespace.h"
#include "npukit/pool.h"

namespace npukit {

namespace store {
class Access;
class DraftState;
struct LeaseState;
}  // namespace store

// They are in npukit/paged.h.
class PagedBuffer;
struct Block;
struct LayerRange;
using BlockId = std::int64_t;

// A key is any 1 to 256 bytes.
inline constexpr std::size_t kMaxKeyBytes = 256;

// Says where a caller's pieces are.
enum class Memory {
  Host,
  Device,   // With no accelerator, it is the same as Host.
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
  // It defaults to $NPUKIT_POOL, else to a name made from the user's id.
  std::string pool;
  // If false, a missing pool is NotFound.
  bool create = true;
  // A new pool gets this fixed capacity in bytes. Joiners add nothing to such a pool. A pool that
  // has only the default memory grows to it.
  std::optional<std::uint64_t> size;
  // Adds this many bytes to a pool of no fixed size. With neither `size` nor `lend`, a pool that
  // has no memory yet gets kDefaultPoolBytes.
  std::optional<std::uint64_t> lend;
  // Keep the pool after its last client has gone. NPUKIT_KEEP=1 does the same.
  bool keep = false;
  // Make a new pool that no other client can join, and whose memory is freed however the process
  // ends. It needs `size`; `pool`, `create` and `keep` are ignored. A forked child gets its own.
  bool private_pool = false;
  // Memory is lent on the NUMA node of this accelerator.
  std::optional<int> device;
  // A new pool holds at most this many objects. 0 picks a default.
  std::uint64_t max_objects = 0;
  // A put, remove or clear waits this long for another writer, and then fails with Timeout.
  std::chrono::milliseconds timeout{5000};
  // The store's keys are in this namespace. It defaults to $NPUKIT_NAMESPACE, else to "default".
  // An empty name or variable is refused, since it is what a script's unset variable gives.
  std::optional<std::string> space;
};

// Reads a stored value in place. It stays valid and unchanged for as long as the View lives, even
// if its key is removed or its Store closed. A forked child does not have its memory.
class View {
 public:
  // Returns the value in order. It is one piece unless the pool stored it in several extents.
  [[nodiscard]] std::span<const ConstPiece> pieces() const { return pieces_; }
  [[nodiscard]] std::uint64_t size() const;

 private:
  friend class Store;
  std::shared_ptr<const void> pin_;
  std::vector<ConstPiece> pieces_;
};

// Reserves space for a value that is written in parts, such as layer by layer. Nobody sees it
// before it is committed. Copies share one draft, whose space is freed with the last of them.
class Draft {
 public:
  [[nodiscard]] std::uint64_t size() const;
  // Returns false if the key was stored already, or came earlier in the batch. Writing then
  // succeeds and does nothing.
  [[nodiscard]] bool wanted() const;

 private:
  friend class Store;
  Draft(std::shared_ptr<store::DraftState> state, bool is_repeat)
      : state_(std::move(state)), is_repeat_(is_repeat) {}
  std::shared_ptr<store::DraftState> state_;
  bool is_repeat_;
};

// Pins a stored value that is read in parts. It stays readable for as long as a copy of the Lease
// lives, even if its key is removed, and never turns into another value.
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

// This is one client of a pool. All calls may be made from any thread at once, and in a forked
// child. Look-ups and reads that hit in the pool's memory never wait for another client. If the
// pool has an agent, those that miss go on to its disk and to other hosts. No call touches a
// caller's memory after it has returned, or its future is ready. Batch calls give one result per
// item, in order.
class Store {
 public:
  // Attaches to the pool, creating it if need be. The destructor detaches.
  static Result<Store> open(const StoreOptions& options = {});

  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();

  // Returns another handle of this client, on that namespace. Either can outlive the other. It is
  // NoSpace if the pool has kMaxNamespaces that are open, hold values or have settings.
  Result<Store> in_namespace(std::string_view name);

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

  // Reserves space for each value, evicting what it needs. If not all fit, the first ones do.
  std::vector<Result<Draft>> draft_batch(std::span<const std::string_view> keys,
                                         std::span<const std::uint64_t> sizes);
  // Parts may come in any order, and from several threads.
  std::vector<Status> write_batch(std::span<const WriteItem> items);
  // Stores the values, after any write in progress. One with a part missing is refused, and stays
  // open. List a prefix's blocks first to last.
  std::vector<Status> commit_batch(std::span<const Draft> drafts);

  // Pins each value, and counts as one read of it. A miss is NotFound.
  std::vector<Result<Lease>> lease_batch(std::span<const std::string_view> keys);
  std::vector<Status> read_batch(std::span<const ReadItem> items);

  // These are put_batch_to and get_batch for blocks of a paged cache. If an id is out of range, the
  // lengths differ, or a block cannot be written or is the target of two keys, nothing is copied
  // and every item is InvalidArgument.
  std::vector<Status> put_blocks(std::span<const std::string_view> keys, const PagedBuffer& buffer,
                                 std::span<const BlockId> ids, const Placement& placement = {});
  std::vector<Status> put_blocks(std::span<const std::string_view> keys,
                                 std::span<const Block> blocks, const Placement& placement = {});
  std::vector<Status> get_blocks(std::span<const std::string_view> keys, const PagedBuffer& buffer,
                                 std::span<const BlockId> ids);
  std::vector<Status> get_blocks(std::span<const std::string_view> keys,
                                 std::span<const Block> blocks);
  // These copy some layers of each block, at their place in the value. A value whose size is not
  // the buffer's block_bytes() is SizeMismatch.
  std::vector<Status> write_blocks(std::span<const Draft> drafts, const PagedBuffer& buffer,
                                   std::span<const BlockId> ids, LayerRange layers);
  std::vector<Status> read_blocks(std::span<const Lease> leases, const PagedBuffer& buffer,
                                  std::span<const BlockId> ids, LayerRange layers);

  // Each of these runs on a thread of its own, and may outlive the Store. Destroying the future
  // waits for it.
  using Pending = std::future<std::vector<Status>>;
  Pending put_blocks_async(std::vector<std::string> keys, const PagedBuffer& buffer,
                           std::vector<BlockId> ids, Placement placement = {});
  Pending get_blocks_async(std::vector<std::string> keys, const PagedBuffer& buffer,
                           std::vector<BlockId> ids);
  Pending write_blocks_async(std::vector<Draft> drafts, const PagedBuffer& buffer,
                             std::vector<BlockId> ids, LayerRange layers);
  Pending read_blocks_async(std::vector<Lease> leases, const PagedBuffer& buffer,
                            std::vector<BlockId> ids, LayerRange layers);

  // Look-ups do not count as use, and a key that is too long or empty is simply absent.
  Result<bool> exists(std::string_view key);
  Result<std::vector<bool>> exists_batch(std::span<const std::string_view> keys);
  // Returns how many keys, from the first, are all stored.
  Result<std::size_t> longest_prefix(std::span<const std::string_view> keys);
  // Returns nothing for a miss. A value that is not in the pool's memory has the serial 0.
  Result<std::optional<ObjectInfo>> info(std::string_view key);
  // Returns every copy of each key, the nearest first. Unlike other look-ups, it always asks the
  // directory.
  Result<std::vector<std::vector<Replica>>> replicas(std::span<const std::string_view> keys);

  // Once one of these four has returned, the old value is never read again, from any tier, and no
  // later put is lost to it. If that cannot be assured, it is Unreachable.
  // A missing key is NotFound. A pinned value is hidden at once and freed after its last reader.
  Status remove(std::string_view key);
  std::vector<Status> remove_batch(std::span<const std::string_view> keys);
  // Empties the namespace in the pool, its disk and its cluster, in constant time. A store that
  // named no namespace empties them all.
  Status clear();
  // Clears only the pool and its disk. Other hosts keep their copies.
  Status clear_local();

  // Keeps stored values from eviction for at least that long, also after the caller has gone: in
  // this host's memory if it has them, and else at the hosts that do. 0 ends it. A miss is
  // NotFound. At most half of a pool, and half of a quota, can be retained: past that, the values
  // of the call are NoSpace.
  std::vector<Status> retain(std::span<const std::string_view> keys,
                             std::chrono::milliseconds duration);

  // These move values from disk to memory, and back, at each host that has them. Without a disk
  // they are Unsupported.
  std::vector<Status> prefetch(std::span<const std::string_view> keys);
  std::vector<Status> evict(std::span<const std::string_view> keys);

  // Returns the namespace's keys in the pool's memory that begin with `prefix`, in any order.
  Result<std::vector<std::string>> keys(std::string_view prefix = {});
  // Returns the next few thousand of those keys, or none at the end. The cursor starts at 0. A key
  // that is stored throughout the calls is returned once.
  Result<std::vector<std::string>> scan_keys(std::uint64_t& cursor, std::string_view prefix = {});
  // It covers all of the pool's namespaces.
  Result<PoolStats> stats();
  // Verifies the pool's invariants, and describes each that does not hold. Writers wait meanwhile.
  Result<std::vector<std::string>> check();

  // Changes this namespace's settings, here and on the cluster's other hosts.
  Status set_limits(const NamespaceChange& change);
  Result<NamespaceStats> namespace_stats();
  // Gives NamespaceStats::recent_misses, after asking the other hosts about the unknown ones.
  Result<MissCounts> explain_recent_misses();
  // Lists by name "default" and those that are open, hold values or have settings.
  Result<std::vector<NamespaceStats>> namespaces();
  // Says why a key is a miss. It is not counted as a look-up.
  Result<KeyState> why(std::string_view key);
  // Adds one request to the namespace's asked_tokens and served_tokens.
  Status count_tokens(std::uint64_t asked, std::uint64_t served);
  // The pool remembers the latest 64 identities, and a cluster's directory the latest 256.
  Status record_identity(ModelIdentity identity);
  Result<std::vector<ModelIdentity>> identities();

  // Makes this client the pool's agent for as long as it lives, or fails with Busy if it has one.
  Status serve(const AgentOptions& options);
  Result<AgentStatus> agent_status();
  // Returns the live hosts by rank, or this one alone. It is Unreachable while the directory is
  // down.
  Result<std::vector<HostInfo>> hosts();
  Result<Traffic> traffic();

  // Lends memory after the fact, as StoreOptions::lend and StoreOptions::device do.
  Status lend(std::optional<std::uint64_t> bytes, std::optional<int> device = {});
  // Gives the pool this fixed capacity, while its clients go on. Shrinking evicts what no longer
  // fits and gives the memory back. It is Timeout if pinned values stay in the way.
  Status resize(std::uint64_t size);
  // Does the one-time set-up for copies to and from this memory now, instead of on first use.
  Status prepare(ConstPiece memory);

  [[nodiscard]] const std::string& pool_name() const;
  [[nodiscard]] const std::string& namespace_name() const;

 private:
  friend class store::Access;
  class Client;
  explicit Store(std::unique_ptr<Client> client);
  std::unique_ptr<Client> client_;
};

}  // namespace npukit
