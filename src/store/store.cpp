#include "npukit/store.h"

#include <unordered_set>

#include "base/environment.h"
#include "store/access.h"
#include "store/agent/status.h"
#include "store/cache/drafts.h"
#include "store/cache/getting.h"
#include "store/cache/leases.h"
#include "store/cache/looking_up.h"
#include "store/cache/waiting_parts.h"
#include "store/client.h"
#include "store/tiers/pool/checking.h"
#include "store/tiers/pool/listing.h"
#include "store/tiers/pool/maintenance.h"
#include "store/tiers/pool/resizing.h"

namespace npukit {
namespace {

using store::Cache;
using Mode = store::AttachOptions::Mode;
using store::Keys;

}  // namespace

std::uint64_t View::size() const {
  std::uint64_t bytes = 0;
  for (const ConstPiece& piece : pieces_) bytes += piece.size;
  return bytes;
}

std::uint64_t Draft::size() const { return state_->size; }
bool Draft::wanted() const { return !is_repeat_ && state_->wanted(); }
std::uint64_t Lease::size() const { return state_->size; }

Result<Cache*> store::Access::cache(Store& store) { return store.client_->cache(); }

bool store::Access::names_namespace(const Store& store) {
  return store.client_->clears() == Removal::Of::Namespace;
}

Result<Store> Store::open(const StoreOptions& options) {
  StoreOptions resolved = options;
  if (const char* const name = std::getenv("NPUKIT_NAMESPACE"); name != nullptr && !options.space) {
    NPUKIT_TRY(read_from_variable("NPUKIT_NAMESPACE", check_namespace_name(name)));
    resolved.space = name;
  }
  if (options.space) NPUKIT_TRY(check_namespace_name(*options.space));
  NPUKIT_ASSIGN(auto cache,
                Cache::open(resolved, options.create ? Mode::JoinOrCreate : Mode::Join));
  return Store(std::make_unique<Client>(std::move(resolved), std::move(cache)));
}

Store::Store(std::unique_ptr<Client> client) : client_(std::move(client)) {}
Store::Store(Store&&) noexcept = default;
Store& Store::operator=(Store&&) noexcept = default;
Store::~Store() = default;

const std::string& Store::pool_name() const { return client_->pool_name(); }

Status Store::put(std::string_view key, std::span<const std::byte> value) {
  const ConstPiece piece{value.data(), value.size()};
  return put({key, {&piece, 1}});
}

Status Store::put(const PutItem& item) { return std::move(put_batch({&item, 1}).front()); }

std::vector<Status> Store::put_batch(std::span<const PutItem> items) {
  return put_batch_to(items, {});
}

std::vector<Status> Store::put_batch_to(std::span<const PutItem> items,
                                        const Placement& placement) {
  return client_->for_batch(items.size(), [&](Cache& cache) {
    const auto timer = cache.pool.metrics.time(store::Timed::Put);
    if (cache.is_cut_off()) {
      std::vector<std::string_view> keys(items.size());
      std::ranges::transform(items, keys.begin(), &PutItem::key);
      cache.drop_from_memory(keys);
    }
    return cache.put(items, placement);
  });
}

Result<std::vector<std::byte>> Store::get(std::string_view key) {
  for (;;) {
    NPUKIT_ASSIGN(Cache * cache, client_->cache());
    const store::SizedGet sized(*cache, {&key, 1});
    std::vector<std::byte> value(sized.sizes().front());
    const Piece piece{value.data(), value.size()};
    const Status status = sized.into({&piece, 1}).front();
    if (status) return value;
    // A mismatch means that the key got another value between the two steps.
    if (status.error().code != ErrorCode::SizeMismatch) return Failure(status.error());
  }
}

Status Store::get(const GetItem& item) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::get_value(*cache, item);
}

std::vector<Status> Store::get_batch(std::span<const GetItem> items) {
  return client_->for_batch(items.size(),
                            [&](Cache& cache) { return store::get_values(cache, items); });
}

Result<View> Store::view(std::string_view key) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  NPUKIT_ASSIGN(store::LeaseState lease, std::move(store::lease_values(*cache, {&key, 1}).front()));
  NPUKIT_ASSIGN(store::Held value, store::whole_value(cache->pool, std::move(lease)));
  View view;
  view.pieces_ = std::move(value.pieces);
  view.pin_ = std::move(value.pin);
  return view;
}

std::vector<Result<Draft>> Store::draft_batch(Keys keys, std::span<const std::uint64_t> sizes) {
  return client_->for_batch(keys.size(), [&](Cache& cache) {
    using Drafts = std::vector<Result<Draft>>;
    if (keys.size() != sizes.size()) {
      return Drafts(keys.size(), fail(ErrorCode::InvalidArgument, "got {} keys but {} sizes",
                                      keys.size(), sizes.size()));
    }
    if (cache.is_cut_off()) cache.drop_from_memory(keys);
    Drafts drafts;
    std::unordered_set<const store::DraftState*> given;
    for (auto& made : store::make_drafts(cache, keys, sizes)) {
      drafts.push_back(std::move(made).map([&](store::DraftPointer&& state) {
        const bool is_repeat = !given.insert(state.get()).second;
        return Draft(std::move(state), is_repeat);
      }));
    }
    return drafts;
  });
}

std::vector<Status> Store::write_batch(std::span<const WriteItem> items) {
  const auto firsts = store::indices_where(
      items.size(), [&](std::uint32_t i) { return !items[i].draft.is_repeat_; });
  std::vector<store::RangeWrite> writes;
  writes.reserve(items.size());
  for (const std::uint32_t i : firsts) {
    writes.push_back(
        {items[i].draft.state_.get(), items[i].offset, items[i].pieces, items[i].memory});
  }
  return client_->for_batch(items.size(), [&](Cache& cache) {
    std::vector<Status> results(items.size());
    store::scatter(store::write_ranges(cache.pool, writes), firsts, std::span(results));
    return results;
  });
}

std::vector<Status> Store::commit_batch(std::span<const Draft> drafts) {
  std::vector<store::DraftState*> states;
  for (const Draft& draft : drafts) states.push_back(draft.state_.get());
  return client_->for_batch(drafts.size(), [&](Cache& cache) {
    return store::commit_drafts(cache, states, store::Gaps::Refuse);
  });
}

std::vector<Result<Lease>> Store::lease_batch(Keys keys) {
  return client_->for_batch(keys.size(), [&](Cache& cache) {
    std::vector<Result<Lease>> leases;
    for (auto& taken : store::lease_values(cache, keys)) {
      leases.push_back(std::move(taken).map([](store::LeaseState&& state) {
        return Lease(std::make_shared<store::LeaseState>(std::move(state)));
      }));
    }
    return leases;
  });
}

std::vector<Status> Store::read_batch(std::span<const ReadItem> items) {
  return client_->for_batch(items.size(), [&](Cache& cache) {
    std::vector<Status> results(items.size());
    std::vector<store::RangeRead> reads;
    reads.reserve(items.size());
    for (const ReadItem& item : items) {
      const store::LeaseState& lease = *item.lease.state_;
      if (&lease.cache->pool != &cache.pool) {
        results[reads.size()] =
            fail(ErrorCode::Closed, "the lease belongs to another store, or to the parent process");
      }
      reads.push_back({lease.entry, lease.remote.get(), item.offset, item.pieces, item.memory});
    }
    store::read_ranges(cache.pool, reads, results);
    return results;
  });
}

Result<bool> Store::exists(std::string_view key) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::find_info(*cache, key).has_value();
}

Result<std::vector<bool>> Store::exists_batch(Keys keys) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::find_stored(*cache, keys);
}

Result<std::size_t> Store::longest_prefix(Keys keys) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::count_leading(*cache, keys);
}

Result<std::optional<ObjectInfo>> Store::info(std::string_view key) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::find_info(*cache, key);
}

Result<std::vector<std::vector<Replica>>> Store::replicas(Keys keys) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::list_replicas(*cache, keys, store::Copies::Reachable, store::TimeoutKind::Transfer);
}

Status Store::remove(std::string_view key) { return std::move(remove_batch({&key, 1}).front()); }

std::vector<Status> Store::remove_batch(Keys keys) {
  return client_->for_batch(keys.size(), [&](Cache& cache) {
    // The parts go first, or a finish could join them into the value again.
    std::vector<Status> parts = store::remove_waiting_parts(cache, keys);
    std::vector<Status> results = cache.remove(keys);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!parts[i]) store::merge_status(results[i], std::move(parts[i]));
    }
    return results;
  });
}

Status Store::clear() {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return cache->clear(client_->clears(), store::RemovalScope::Cluster);
}

Status Store::clear_local() {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return cache->clear(client_->clears(), store::RemovalScope::ThisHost);
}

std::vector<Status> Store::prefetch(Keys keys) {
  return client_->for_batch(keys.size(),
                            [&](Cache& cache) { return cache.move(keys, Tier::Memory); });
}

std::vector<Status> Store::evict(Keys keys) {
  return client_->for_batch(keys.size(),
                            [&](Cache& cache) { return cache.move(keys, Tier::Disk); });
}

Result<std::vector<std::string>> Store::keys(std::string_view prefix) {
  std::vector<std::string> all;
  for (std::uint64_t cursor = 0;;) {
    NPUKIT_ASSIGN(auto some, scan_keys(cursor, prefix));
    if (some.empty()) return all;
    std::ranges::move(some, std::back_inserter(all));
  }
}

Result<std::vector<std::string>> Store::scan_keys(std::uint64_t& cursor, std::string_view prefix) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::scan_keys(cache->pool, cache->space, prefix, cursor);
}

Result<PoolStats> Store::stats() {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::collect_stats(cache->pool);
}

Result<std::vector<std::string>> Store::check() {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::check_pool(cache->pool);
}

Status Store::serve(const AgentOptions& options) { return client_->serve(options); }

Result<AgentStatus> Store::agent_status() {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::agent_status(*cache);
}

Result<std::vector<HostInfo>> Store::hosts() {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::list_hosts(*cache);
}

Result<Traffic> Store::traffic() {
  NPUKIT_ASSIGN(const Cache* cache, client_->cache());
  cache->pool.metrics.switch_on();
  return cache->pool.metrics.traffic();
}

Status Store::lend(std::optional<std::uint64_t> bytes, std::optional<int> device) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return cache->pool.lend(bytes, device);
}

Status Store::resize(std::uint64_t size) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  return store::resize_pool(cache->pool, size);
}

Status Store::prepare(ConstPiece memory) {
  NPUKIT_ASSIGN(Cache * cache, client_->cache());
  NPUKIT_ASSIGN(const auto device,
                cache->pool.copier.device_of(PutItem{{}, {&memory, 1}, Memory::Auto}));
  NPUKIT_ASSIGN(const auto arenas, cache->pool.arenas.current());
  return device ? cache->pool.copier.device.prepare(*device, arenas) : Status{};
}

}  // namespace npukit
