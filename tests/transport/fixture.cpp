#include "transport/fixture.h"

#include <cstring>
#include <filesystem>

#include "base/errors.h"
#include "base/process.h"
#include "store/core/transport/handshake.h"

namespace npukit::test {
namespace {

constexpr transport::Timeouts kAmple{30s};

Failure error_of(ErrorCode code) { return Failure(Error{code, "the holder says no"}); }

// Uneven, so that no reader's pieces line up with them.
template <typename P>
std::vector<P> pieces_of(std::string& bytes) {
  const std::size_t cut = bytes.size() / 3;
  return {{bytes.data(), cut}, {bytes.data() + cut, 0}, {bytes.data() + cut, bytes.size() - cut}};
}

struct Counted {
  Counted(std::atomic<int>& live, std::string_view name, std::shared_ptr<std::string> content)
      : count(live), key(name), bytes(std::move(content)) {
    ++count;
  }
  ~Counted() { --count; }

  std::atomic<int>& count;
  std::string key;
  std::shared_ptr<std::string> bytes;
};

}  // namespace

std::uint64_t MemoryBackend::put(const std::string& key, std::string bytes) {
  const std::scoped_lock lock(mutex_);
  values_[key] = {std::make_shared<std::string>(std::move(bytes)), ++last_serial_};
  return last_serial_;
}

std::optional<std::string> MemoryBackend::get(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (!values_.contains(key)) return std::nullopt;
  return *values_[key].bytes;
}

void MemoryBackend::scribble_on(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  std::string& bytes = *values_.at(key).bytes;
  std::memset(bytes.data(), '!', bytes.size());
}

std::vector<std::optional<CopyInfo>> MemoryBackend::describe(Keys keys) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::optional<CopyInfo>> found(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto at = values_.find(keys[i]);
    if (at != values_.end()) found[i] = CopyInfo{at->second.bytes->size(), at->second.serial};
  }
  return found;
}

std::vector<std::optional<Held>> MemoryBackend::hold(Keys keys, Purpose purpose) {
  if (before_hold) before_hold(keys);
  const std::scoped_lock lock(mutex_);
  std::vector<std::optional<Held>> found(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto at = values_.find(keys[i]);
    if (at == values_.end()) continue;
    const auto& [bytes, serial] = at->second;
    if (purpose == Purpose::Read) ++reads;
    found[i] = Held{std::make_shared<Counted>(pins, keys[i], bytes), pieces_of<ConstPiece>(*bytes),
                    bytes->size(), serial};
  }
  return found;
}

std::vector<Result<Incoming>> MemoryBackend::reserve(Keys keys,
                                                     std::span<const std::uint64_t> sizes) {
  if (before_reserve) before_reserve(keys);
  const std::scoped_lock lock(mutex_);
  std::vector<Result<Incoming>> incoming;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (values_.contains(keys[i])) {
      incoming.emplace_back(error_of(ErrorCode::AlreadyExists));
    } else if (sizes[i] > kCapacity) {
      incoming.emplace_back(error_of(ErrorCode::NoSpace));
    } else {
      const auto bytes = std::make_shared<std::string>(sizes[i], '\0');
      incoming.emplace_back(Incoming{std::make_shared<Counted>(reservations, keys[i], bytes),
                                     pieces_of<Piece>(*bytes)});
    }
  }
  return incoming;
}

std::vector<Status> MemoryBackend::commit(std::span<const Incoming> values) {
  if (before_commit) before_commit();
  const std::scoped_lock lock(mutex_);
  for (const Incoming& value : values) {
    const auto& space = *static_cast<const Counted*>(value.reservation.get());
    values_.emplace(space.key, Value{space.bytes, ++last_serial_});
  }
  return std::vector<Status>(values.size());
}

std::vector<Status> MemoryBackend::remove(Removals removals, RemovalScope /*scope*/) {
  const std::scoped_lock lock(mutex_);
  std::vector<Status> statuses;
  for (const Removal& removal : removals) {
    const auto count = std::erase_if(values_, [&](const auto& value) {
      return removal.of != Removal::Of::Key || Digest::of(value.first) == removal.target;
    });
    statuses.push_back(count != 0 ? Status() : error_of(ErrorCode::NotFound));
  }
  return statuses;
}

std::vector<Status> MemoryBackend::act(Action action, Keys keys) {
  if (!takes_keys(action)) return std::vector<Status>(1);
  return {keys.size(), error_of(ErrorCode::Unsupported)};
}

std::string pattern(std::size_t size, std::uint64_t seed) {
  std::string bytes(size + sizeof seed, '\0');
  char* const data = bytes.data();
  for (std::size_t at = 0; at < size; at += sizeof seed) {
    const std::uint64_t word = (at + (seed << 32) + seed) * 0x9e3779b97f4a7c15;
    std::memcpy(data + at, &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

const std::string& scratch_folder() {
  static const struct Folder {
    std::string path = "/tmp/npukit-transport-XXXXXX";
    Folder() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
    ~Folder() { std::filesystem::remove_all(path); }
  } folder;
  return folder.path;
}

TlsFiles tls_of(const std::string& name) {
  const std::string at = scratch_folder() + "/";
  static const Captured made = must(run_captured({{"sh", NPUKIT_MAKE_CERTIFICATES, at}}, 60s));
  EXPECT_EQ(made.status, 0) << made.errors;
  return {.authority = at + "ca.pem", .certificate = at + name + ".pem", .key = at + name + ".key"};
}

Result<std::string> fetch_one(Peer& peer, std::string_view key, std::size_t size,
                              std::optional<ValueOffset> range) {
  std::string value(size, '\0');
  const Piece piece{value.data(), size};
  const Fetch item{key, {&piece, 1}, range};
  const Status status = peer.fetch({&item, 1}).at(0);
  if (!status) return Failure(status.error());
  return value;
}

Status send_one(Peer& peer, std::string_view key, std::string_view value) {
  const ConstPiece piece{value.data(), value.size()};
  const PutItem item{key, {&piece, 1}};
  return peer.send({&item, 1}).at(0);
}

Status ping(Peer& peer) { return peer.act(Action::Ping, {}).at(0); }

std::unique_ptr<transport::Channel> connect_raw(const std::string& address) {
  const auto endpoint = must(transport::Endpoint::parse(address));
  return std::make_unique<transport::Channel>(
      must(transport::connect_to(endpoint.addresses.at(0), kAmple)));
}

std::unique_ptr<transport::Channel> connect_admitted(const std::string& address) {
  auto channel = connect_raw(address);
  must(transport::introduce(*channel, {}, kAmple));
  return channel;
}

std::string read_to_end(transport::Channel& channel) {
  std::string all;
  for (std::string chunk(65536, '\0');;) {
    transport::Scatter into;
    into.add(chunk.data(), chunk.size());
    const auto count = channel.try_read(into);
    if (!count) return all;
    if (*count == 0) must(channel.wait(kAmple));
    all.append(chunk, 0, *count);
  }
}

AgentProcess::AgentProcess(const ServerOptions& options,
                           const std::function<void(MemoryBackend&)>& prepare) {
  struct ControlBlock {
    std::array<char, 128> address{};
    std::atomic<bool> is_ready{false};
  };
  const auto control = share_with_children<ControlBlock>();
  child = std::make_unique<Child>([&] {
    MemoryBackend backend;
    backend.put("large", pattern(kLarge, 1));
    if (prepare) prepare(backend);
    const auto server = must(Server::start(options, backend));
    server->address().copy(control->address.data(), control->address.size() - 1);
    control->is_ready = true;
    for (;;) pause();
  });
  EXPECT_TRUE(eventually([&] { return control->is_ready.load(); }));
  address = control->address.data();
}

void AgentProcess::freeze() const {
  kill(child->pid(), SIGSTOP);
  EXPECT_TRUE(child->wait_until_stopped());
}

}  // namespace npukit::test
