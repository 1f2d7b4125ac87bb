#include "cluster/simulated_directory.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/text.h"
#include "store/tiers/remote/directory/format.h"

namespace npukit::test {
namespace {

constexpr std::size_t kRangeSlots = store::directory::kSlots / SimulatedDirectory::kRanges;
constexpr std::size_t kHomeRange = store::directory::kHomeSlot / kRangeSlots;
constexpr const char* kMoved = "-MOVED\r\n";

// Returns nothing until the input holds a whole command.
std::optional<Words> take_command(std::string& input) {
  std::size_t at = 0;
  const auto length = [&]() -> std::optional<std::size_t> {
    const std::size_t end = input.find("\r\n", at);
    if (end == std::string::npos) return std::nullopt;
    return std::stoul(input.substr(std::exchange(at, end + 2) + 1, 20));
  };
  const auto count = length();
  if (!count) return std::nullopt;
  Words command(*count);
  for (std::string& word : command) {
    const auto size = length();
    if (!size || at + *size + 2 > input.size()) return std::nullopt;
    word = input.substr(at, *size);
    at += *size + 2;
  }
  input.erase(0, at);
  return command;
}

FileDescriptor listen_at(std::uint16_t port) {
  FileDescriptor listener(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const int yes = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw std::runtime_error("the directory cannot listen");
  }
  return listener;
}

}  // namespace

SimulatedDirectory::SimulatedDirectory(std::size_t hosts, std::size_t shards)
    : nodes_(2 * shards), hosts_(hosts) {
  for (std::size_t shard = 0; shard < shards; ++shard) masters_.push_back(2 * shard);
  for (std::size_t range = 0; range < kRanges; ++range) owners_[range] = range % shards;
  for (HostLinks& host : hosts_) host.entrances.resize(nodes_.size() + 1);
  restart({});
  apply_links();
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) serve();
  });
}

std::string SimulatedDirectory::url(std::size_t host) const {
  return fmt::format("redis://127.0.0.1:{}", hosts_[host].entrances.back().port.number);
}

void SimulatedDirectory::set_link(std::size_t host, Link link) {
  const std::scoped_lock lock(mutex_);
  hosts_[host].link = link;
  apply_links();
}

void SimulatedDirectory::set_link(std::size_t host, std::size_t shard, Link link) {
  const std::scoped_lock lock(mutex_);
  hosts_[host].entrances[masters_[shard]].link = link;
  apply_links();
}

Link SimulatedDirectory::link_of(std::size_t host, std::size_t node) const {
  return std::max(hosts_[host].link, hosts_[host].entrances[node].link);
}

void SimulatedDirectory::apply_links() {
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    for (std::size_t node = 0; node <= nodes_.size(); ++node) {
      Entrance& entrance = hosts_[host].entrances[node];
      if (link_of(host, node) == Link::Cut) {
        // Closing is not enough while the server's thread polls it.
        shutdown(entrance.listener.get(), SHUT_RDWR);
        entrance.listener = FileDescriptor();
      } else if (!entrance.listener) {
        entrance.listener = listen_at(entrance.port.number);
      }
    }
  }
  connections_.remove_if([this](const Connection& connection) {
    return link_of(connection.host, connection.node) == Link::Cut;
  });
}

void SimulatedDirectory::restart(store::Duration ahead) {
  const std::scoped_lock lock(mutex_);
  ahead_ = ahead;
  for (Node& node : nodes_) node = {SimulatedDatabase(ahead_), ++last_id_, ++last_id_};
  connections_.clear();
}

void SimulatedDirectory::replicate(std::size_t shard) {
  const std::scoped_lock lock(mutex_);
  copy_to_replica(shard);
}

void SimulatedDirectory::copy_to_replica(std::size_t shard) {
  nodes_[masters_[shard] ^ 1].data = nodes_[masters_[shard]].data;
}

void SimulatedDirectory::suffer(std::size_t shard, Loss loss) {
  const std::scoped_lock lock(mutex_);
  apply_loss(shard, loss);
}

void SimulatedDirectory::suffer_during(Loss loss, std::size_t commands,
                                       const std::function<void()>& call) {
  std::unique_lock lock(mutex_);
  planned_loss_ = loss;
  loss_at_ = commands_ + commands;
  lock.unlock();
  call();
  lock.lock();
  if (loss_at_ != SIZE_MAX) apply_loss(owners_[kHomeRange], loss);
}

// A master that has been replaced keeps its connections, as a real one does.
void SimulatedDirectory::apply_loss(std::size_t shard, Loss loss) {
  const std::size_t old = masters_[shard];
  if (loss == Loss::Restart) {
    nodes_[old] = {SimulatedDatabase(ahead_), ++last_id_, ++last_id_};
    connections_.remove_if([&](const Connection& connection) { return connection.node == old; });
  } else {
    const std::size_t master = masters_[shard] = old ^ 1;
    nodes_[master].former_replication_id = nodes_[old].replication_id;
    nodes_[master].replication_id = ++last_id_;
    for (HostLinks& host : hosts_) host.entrances[master].link = Link::Up;
    apply_links();
  }
  copy_to_replica(shard);
  loss_at_ = SIZE_MAX;
}

std::size_t SimulatedDirectory::owner_of(std::size_t range) {
  const std::scoped_lock lock(mutex_);
  return owners_[range];
}

std::size_t SimulatedDirectory::home_shard() { return owner_of(kHomeRange); }

void SimulatedDirectory::move_range(std::size_t range, std::size_t shard) {
  const std::scoped_lock lock(mutex_);
  const std::size_t from = std::exchange(owners_[range], shard);
  nodes_[masters_[from]].data.move_slots(range * kRangeSlots, (range + 1) * kRangeSlots,
                                         nodes_[masters_[shard]].data);
  copy_to_replica(from);
  copy_to_replica(shard);
}

void SimulatedDirectory::serve() {
  std::unique_lock lock(mutex_);
  std::vector<pollfd> watched;
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    for (std::size_t entrance = 0; entrance <= nodes_.size(); ++entrance) {
      if (link_of(host, entrance) != Link::Up) continue;
      watched.push_back({hosts_[host].entrances[entrance].listener.get(), POLLIN});
      if (readable_.contains(watched.back().fd)) accept_all(host, entrance);
    }
  }
  connections_.remove_if([&](Connection& connection) {
    if (link_of(connection.host, connection.node) != Link::Up) return false;
    const int socket = connection.socket.get();
    if (readable_.contains(socket) && !receive(connection)) return true;
    watched.push_back({socket, POLLIN});
    return false;
  });
  if (commands_ >= loss_at_) apply_loss(owners_[kHomeRange], planned_loss_);
  lock.unlock();
  poll(watched.data(), watched.size(), 2);
  readable_.clear();
  for (const pollfd& each : watched) {
    if (each.revents != 0) readable_.insert(each.fd);
  }
}

void SimulatedDirectory::accept_all(std::size_t host, std::size_t entrance) {
  const auto link_to = [&](std::size_t master) { return link_of(host, master); };
  const std::size_t node =
      entrance < nodes_.size() ? entrance : std::ranges::min(masters_, {}, link_to);
  const int listener = hosts_[host].entrances[entrance].listener.get();
  while (FileDescriptor socket{accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}) {
    if (link_to(node) != Link::Cut) connections_.push_back({host, node, std::move(socket)});
  }
}

// Returns false once the host has closed the connection.
bool SimulatedDirectory::receive(Connection& connection) {
  const int socket = connection.socket.get();
  std::array<char, 16384> bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t size = recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (size <= 0) return size < 0 && errno == EAGAIN;
  connection.input.append(bytes.data(), static_cast<std::size_t>(size));
  std::string replies;
  while (const auto command = take_command(connection.input)) {
    replies += answer(connection, *command);
    ++commands_;
  }
  send(socket, replies.data(), replies.size(), MSG_NOSIGNAL);
  return true;
}

std::string SimulatedDirectory::answer(Connection& connection, const Words& command) {
  const std::string& verb = command[0];
  SimulatedDatabase& data = nodes_[connection.node].data;
  if (verb == "EXEC") {
    const std::vector<Words> queued = std::exchange(connection.transaction, {}).value();
    const auto watched = std::exchange(connection.watched, {});
    if (is_misdirected(connection, queued.front())) return kMoved;
    for (const auto& [name, writes] : watched) {
      if (data.writes_of(name) != writes) return "*-1\r\n";
    }
    Words replies;
    for (const Words& each : queued) replies.push_back(data.run(each));
    return reply::array(replies);
  }
  if (verb == "INFO") return describe_node(connection.node);
  if (verb == "CLUSTER") return describe_slots(connection.host);
  if (connection.transaction) {
    connection.transaction->push_back(command);
  } else if (is_misdirected(connection, command)) {
    return kMoved;
  } else if (verb == "MULTI") {
    connection.transaction.emplace();
  } else if (verb == "WATCH") {
    for (const std::string& name : std::span(command).subspan(1)) {
      connection.watched.emplace(name, data.writes_of(name));
    }
  } else if (verb == "UNWATCH") {
    connection.watched.clear();
  } else {
    return data.run(command);
  }
  return reply::kOk;
}

bool SimulatedDirectory::is_misdirected(const Connection& connection, const Words& command) const {
  if (command.size() < 2 || command[0] == "SCAN") return false;
  const std::size_t range = store::directory::slot_of(command[1]) / kRangeSlots;
  return masters_[owners_[range]] != connection.node;
}

std::string SimulatedDirectory::describe_node(std::size_t node) const {
  return reply::text(fmt::format(
      "run_id:{}\r\nrole:{}\r\nmaster_replid:{}\r\nmaster_replid2:{}\r\ncluster_enabled:{:d}\r\n"
      "uptime_in_seconds:{}\r\n",
      nodes_[node].run_id, masters_[node / 2] == node ? "master" : "slave",
      nodes_[node].replication_id, nodes_[node].former_replication_id, is_sharded(),
      (Clock::now() - nodes_[node].started) / std::chrono::seconds(1)));
}

std::string SimulatedDirectory::describe_slots(std::size_t host) const {
  using namespace reply;
  const auto address_of = [&](std::size_t node) {
    return array({text(""), number(hosts_[host].entrances[node].port.number)});
  };
  Words ranges;
  std::int64_t next = 0;
  for (const std::size_t shard : owners_) {
    const std::int64_t first = std::exchange(next, next + std::int64_t{kRangeSlots});
    ranges.push_back(array({number(first), number(next - 1), address_of(masters_[shard]),
                            address_of(masters_[shard] ^ 1)}));
  }
  return array(ranges);
}

}  // namespace npukit::test
