#include "npukit/store.h"

#include <pthread.h>

#include <mutex>

#include "base/errors.h"
#include "base/span.h"
#include "store/maintenance.h"
#include "store/reading.h"
#include "store/session.h"
#include "store/writing.h"

namespace npukit {
namespace {

using store::Session;
using Mode = store::AttachOptions::Mode;

// Guards attaching afresh after a fork, and is never copied into a child while held.
std::mutex& reattach_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

// Calls visit(index, found) for each key until it returns false.
template <typename Visit>
void look_up(const Session& session, std::span<const std::string_view> keys, Visit visit) {
  const Span span("npukit.look_up");
  std::array<store::Found, 64> found;
  for (std::size_t start = 0; start < keys.size(); start += found.size()) {
    const std::size_t count = std::min(found.size(), keys.size() - start);
    session.index.keys.find(keys.subspan(start, count), found);
    for (std::size_t i = 0; i < count; ++i) {
      if (!visit(start + i, static_cast<bool>(found[i]))) return;
    }
  }
}

}  // namespace

// Keeps a Store usable across fork(): a child gets a session of its own on its first call.
class Store::Client {
 public:
  Client(StoreOptions options, std::shared_ptr<Session> session)
      : options_(std::move(options)), session_(std::move(session)) {
    options_.pool = session_->attachment->name();
    reattach_mutex();
  }

  [[nodiscard]] const std::string& pool_name() const { return options_.pool; }
  // Valid after session() has succeeded.
  [[nodiscard]] const std::shared_ptr<Session>& shared_session() const { return session_; }

  Result<Session*> session() {
    if (fork_count_.load(std::memory_order_acquire) != store::fork_count()) [[unlikely]] {
      NPUKIT_TRY(reattach());
    }
    NPUKIT_TRY(session_->attachment->usable());
    return session_.get();
  }

  template <typename Item>
  std::vector<Status> run_batch(void (*run)(Session&, std::span<const Item>, std::span<Status>),
                                std::span<const Item> items) {
    const auto current = session();
    if (!current) return std::vector<Status>(items.size(), Failure(current.error()));
    std::vector<Status> results(items.size());
    run(**current, items, results);
    return results;
  }

 private:
  Status reattach() {
    const std::scoped_lock lock(reattach_mutex());
    if (!session_->inherited()) return {};
    StoreOptions joining = options_;
    joining.lend = 0;  // The parent has lent already.
    auto fresh = Session::open(joining, Mode::Join);
    if (!fresh && fresh.error().code == ErrorCode::NotFound) {
      // The parent may have left and taken the pool with it. But a kept pool goes only on purpose.
      if (!options_.create || store::asks_to_keep(options_)) {
        return store::pool_destroyed(options_.pool);
      }
      fresh = Session::open(options_, Mode::JoinOrCreate);
    }
    NPUKIT_ASSIGN(session_, std::move(fresh));
    fork_count_.store(store::fork_count(), std::memory_order_release);
    return {};
  }

  StoreOptions options_;
  std::shared_ptr<Session> session_;
  std::atomic<std::uint32_t> fork_count_{store::fork_count()};
};

std::uint64_t View::size() const {
  std::uint64_t bytes = 0;
  for (const ConstPiece& piece : pieces_) bytes += piece.size;
  return bytes;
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
  return client_->run_batch(store::write_batch, items);
}

Result<std::vector<std::byte>> Store::get(std::string_view key) {
  for (;;) {
    NPUKIT_ASSIGN(const auto object, info(key));
    std::vector<std::byte> value(object.value_or(ObjectInfo{}).size);
    const Piece piece{value.data(), value.size()};
    const Status status = get({key, {&piece, 1}});
    if (status) return value;
    // A mismatch means that the key got another value between the two calls.
    if (status.error().code != ErrorCode::SizeMismatch) return Failure(status.error());
  }
}

Status Store::get(const GetItem& item) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::read_one(*session, item);
}

std::vector<Status> Store::get_batch(std::span<const GetItem> items) {
  return client_->run_batch(store::read_batch, items);
}

Result<View> Store::view(std::string_view key) {
  NPUKIT_TRY(client_->session());
  if (!store::is_valid_key(key)) return store::invalid_key(key);
  NPUKIT_ASSIGN(store::PinnedValue value, store::pin_value(client_->shared_session(), key));
  View view;
  view.pin_ = std::move(value.pin);
  view.pieces_ = std::move(value.pieces);
  return view;
}

Result<bool> Store::exists(std::string_view key) {
  NPUKIT_ASSIGN(const Session* session, client_->session());
  return static_cast<bool>(
      in_span("npukit.look_up", [&] { return session->index.keys.find(store::Key::of(key)); }));
}

Result<std::vector<bool>> Store::exists_batch(std::span<const std::string_view> keys) {
  NPUKIT_ASSIGN(const Session* session, client_->session());
  std::vector<bool> stored(keys.size());
  look_up(*session, keys, [&](std::size_t i, bool found) {
    stored[i] = found;
    return true;
  });
  return stored;
}

Result<std::size_t> Store::longest_prefix(std::span<const std::string_view> keys) {
  NPUKIT_ASSIGN(const Session* session, client_->session());
  std::size_t length = 0;
  look_up(*session, keys, [&](std::size_t, bool found) {
    length += found ? 1 : 0;
    return found;
  });
  return length;
}

Result<std::optional<ObjectInfo>> Store::info(std::string_view key) {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::describe(*session, key);
}

Status Store::remove(std::string_view key) { return std::move(remove_batch({&key, 1}).front()); }

std::vector<Status> Store::remove_batch(std::span<const std::string_view> keys) {
  return client_->run_batch(store::remove_keys, keys);
}

Status Store::clear() {
  NPUKIT_ASSIGN(Session * session, client_->session());
  return store::remove_all_keys(*session);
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
