#include "npukit/store.h"

#include <unordered_set>

#include "store/access.h"
#include "store/client.h"
#include "store/cluster/orders.h"
#include "store/cluster/placing.h"
#include "store/cluster/status.h"
#include "store/drafts.h"
#include "store/getting.h"
#include "store/leases.h"
#include "store/maintenance.h"
#include "store/waiting_parts.h"

namespace npukit {
namespace {

using store::Session;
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

Result<Session*> store::Access::session(Store& store) { return store.client_->session(); }
Result<store::GvaSpace*> store::Access::gvas(Store& store) { return store.client_->gvas(); }

const store::Meter* store::Access::meter(Store& store) {
  const auto session = store.client_->session();
  return session ? &(*session)->meter : nullptr;
}

Result<Store> Store::open(const StoreOptions& options) {
  NPUKIT_ASSIGN(auto session,
                Session::open(options, options.create ? Mode::JoinOrCreate : Mode::Join));
  return Store(std::make_unique<Client>(options, std::move(session)));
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
  return client_->for_statuses(items.size(), [&](Session& session, std::span<Status> results) {
    const auto timer = session.meter.time(store::Timed::Put);
    store::put_values(session, items, placement, results);
  });
}

Result<std::vector<std::byte>> Store::get(std::string_view key) {
  for (;;) {
    NPUKIT_ASSIGN(Session * session, client_->session());
    const store::SizedGet sized(*session, {&key, 1});
    std::vector<std::byte> value(sized.sizes().front());
    const Piece piece{value.data(), value.size()};
    const Status status = sized.into({&piece, 1}).front();
    if (status) return value;
    // A mismatch means that the key got another value between the two steps.
    if (status.error().code != ErrorCode::SizeMismatch) return Failure(status.error());
  }
}

Status Store::get(const GetItem& item) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::get_value(*session, item);
}

std::vector<Status> Store::get_batch(std::span<const GetItem> items) {
  return client_->for_statuses(items.size(), [&](Session& session, std::span<Status> results) {
    store::get_values(session, items, results);
  });
}

Result<View> Store::view(std::string_view key) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  NPUKIT_ASSIGN(store::LeaseState lease,
                std::move(store::lease_values(*session, {&key, 1}).front()));
  NPUKIT_ASSIGN(store::Held value, store::whole_value(*session, std::move(lease)));
  View view;
  view.pieces_ = std::move(value.pieces);
  view.pin_ = std::move(value.pin);
  return view;
}

std::vector<Result<Draft>> Store::draft_batch(Keys keys, std::span<const std::uint64_t> sizes) {
  return client_->for_batch(keys.size(), [&](Session& session) {
    using Drafts = std::vector<Result<Draft>>;
    if (keys.size() != sizes.size()) {
      return Drafts(keys.size(), fail(ErrorCode::InvalidArgument, "got {} keys but {} sizes",
                                      keys.size(), sizes.size()));
    }
    Drafts drafts;
    std::unordered_set<const store::DraftState*> given;
    for (auto& made : store::make_drafts(session, keys, sizes)) {
      drafts.push_back(std::move(made).map([&](store::DraftPointer&& state) {
        const bool is_repeat = !given.insert(state.get()).second;
        return Draft(std::move(state), is_repeat);
      }));
    }
    return drafts;
  });
}

std::vector<Status> Store::write_batch(std::span<const WriteItem> items) {
  const auto firsts = store::places_where(
      items.size(), [&](std::uint32_t i) { return !items[i].draft.is_repeat_; });
  std::vector<store::RangeWrite> writes;
  writes.reserve(items.size());
  for (const std::uint32_t i : firsts) {
    writes.push_back(
        {items[i].draft.state_.get(), items[i].offset, items[i].pieces, items[i].memory});
  }
  return client_->for_statuses(items.size(), [&](Session& session, std::span<Status> results) {
    store::scatter(store::write_ranges(session, writes), firsts, results);
  });
}

std::vector<Status> Store::commit_batch(std::span<const Draft> drafts) {
  std::vector<store::DraftState*> states;
  for (const Draft& draft : drafts) states.push_back(draft.state_.get());
  return client_->for_batch(drafts.size(), [&](Session& session) {
    return store::commit_drafts(session, states, store::Gaps::Refuse);
  });
}

std::vector<Result<Lease>> Store::lease_batch(Keys keys) {
  return client_->for_batch(keys.size(), [&](Session& session) {
    std::vector<Result<Lease>> leases;
    for (auto& taken : store::lease_values(session, keys)) {
      leases.push_back(std::move(taken).map([](store::LeaseState&& state) {
        return Lease(std::make_shared<store::LeaseState>(std::move(state)));
      }));
    }
    return leases;
  });
}

std::vector<Status> Store::read_batch(std::span<const ReadItem> items) {
  return client_->for_statuses(items.size(), [&](Session& session, std::span<Status> results) {
    std::vector<store::RangeRead> reads;
    reads.reserve(items.size());
    for (const ReadItem& item : items) {
      const store::LeaseState& lease = *item.lease.state_;
      if (lease.session.get() != &session) {
        results[reads.size()] =
            fail(ErrorCode::Closed, "the lease belongs to another store, or to the parent process");
      }
      reads.push_back({lease.entry, lease.far.get(), item.offset, item.pieces, item.memory});
    }
    store::read_ranges(session, reads, results);
  });
}

Result<bool> Store::exists(std::string_view key) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  if (session->index.keys.find(store::Key::of(key))) return true;
  return session->links.reach_further() && store::find_stored(*session, {&key, 1}).front();
}

Result<std::vector<bool>> Store::exists_batch(Keys keys) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::find_stored(*session, keys);
}

Result<std::size_t> Store::longest_prefix(Keys keys) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::count_leading(*session, keys);
}

Result<std::optional<ObjectInfo>> Store::info(std::string_view key) {
  auto in_memory = info_in_memory(key);
  if (!in_memory || *in_memory || !reaches_further()) return in_memory;
  NPUKIT_ASSIGN(Session * session, client_->session());
  const auto copies =
      store::list_replicas(*session, {&key, 1}, store::Replicas::Nearest, store::Patience::LookUp)
          .front();
  return copies.empty() ? std::nullopt : std::optional(ObjectInfo{copies.front().size});
}

Result<std::optional<ObjectInfo>> Store::info_in_memory(std::string_view key) {
  NPUKIT_ASSIGN(const Session* session, client_->session());
  return store::describe(*session, session->index.keys.find(store::Key::of(key)));
}

bool Store::reaches_further() {
  const auto session = client_->session();
  return session && (*session)->links.reach_further();
}

Result<std::vector<std::vector<Replica>>> Store::replicas(Keys keys) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::list_replicas(*session, keys, store::Replicas::All, store::Patience::Transfer);
}

Status Store::remove(std::string_view key) { return std::move(remove_batch({&key, 1}).front()); }

std::vector<Status> Store::remove_batch(Keys keys) {
  return client_->for_statuses(keys.size(), [&](Session& session, std::span<Status> results) {
    // The parts go first, or a finish could join them into the value again.
    std::vector<Status> parts = store::remove_waiting_parts(session, keys);
    store::remove_everywhere(session, keys, results);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (!parts[i] && (results[i] || store::is_miss(results[i]))) results[i] = std::move(parts[i]);
    }
  });
}

Status Store::clear() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::clear_everywhere(*session);
}

Status Store::clear_local() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::clear_this_host(*session);
}

std::vector<Status> Store::prefetch(Keys keys) {
  return client_->for_batch(keys.size(), [&](Session& session) {
    return store::move_everywhere(session, store::Action::Prefetch, keys);
  });
}

std::vector<Status> Store::evict(Keys keys) {
  return client_->for_batch(keys.size(), [&](Session& session) {
    return store::move_everywhere(session, store::Action::Evict, keys);
  });
}

Result<std::vector<std::string>> Store::keys(std::string_view prefix) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::list_keys(*session, prefix);
}

Result<PoolStats> Store::stats() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::collect_stats(*session);
}

Result<std::vector<std::string>> Store::check() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::check_pool(*session);
}

Status Store::serve(const AgentOptions& options) { return client_->serve(options); }

Result<AgentStatus> Store::agent_status() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::agent_status(*session);
}

Result<std::vector<HostInfo>> Store::hosts() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::list_hosts(*session);
}

Result<Traffic> Store::traffic() {
  NPUKIT_ASSIGN(const Session* session, client_->session());
  session->meter.switch_on();
  return session->meter.traffic();
}

Status Store::lend(std::optional<std::uint64_t> bytes, std::optional<int> device) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return session->lend(bytes, device);
}

Status Store::prepare(ConstPiece memory) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  NPUKIT_ASSIGN(const auto device, session->locate(PutItem{{}, {&memory, 1}, Memory::Auto}));
  NPUKIT_ASSIGN(const auto arenas, session->arenas.current());
  return device ? session->device_copier.prepare(*device, arenas) : Status{};
}

}  // namespace npukit
