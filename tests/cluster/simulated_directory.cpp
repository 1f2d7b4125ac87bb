#include "cluster/simulated_directory.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/environment.h"
#include "base/text.h"

namespace npukit::test {
namespace {

constexpr const char* kOk = "+OK\r\n";

std::string number(std::integral auto value) { return fmt::format(":{}\r\n", value); }

std::string text(const std::optional<std::string>& value) {
  return value ? fmt::format("${}\r\n{}\r\n", value->size(), *value) : "$-1\r\n";
}

std::string array(const Words& replies) {
  std::string whole = fmt::format("*{}\r\n", replies.size());
  for (const std::string& reply : replies) whole += reply;
  return whole;
}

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

SimulatedDirectory::SimulatedDirectory(std::size_t hosts) : entrances_(hosts) {
  for (std::size_t host = 0; host < hosts; ++host) set_link(host, Link::Up);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) serve();
  });
}

std::string SimulatedDirectory::url(std::size_t host) const {
  return fmt::format("redis://127.0.0.1:{}", entrances_[host].port.number);
}

void SimulatedDirectory::set_link(std::size_t host, Link link) {
  const std::scoped_lock lock(mutex_);
  Entrance& entrance = entrances_[host];
  entrance.link = link;
  if (link == Link::Cut) {
    // Closing is not enough while the server's thread polls it.
    shutdown(entrance.listener.get(), SHUT_RDWR);
    entrance.listener = FileDescriptor();
    connections_.remove_if([&](const Connection& connection) { return connection.host == host; });
  } else if (!entrance.listener) {
    entrance.listener = listen_at(entrance.port.number);
  }
}

void SimulatedDirectory::restart(store::Duration ahead) {
  const std::scoped_lock lock(mutex_);
  ahead_ = ahead;
  lose_everything();
}

void SimulatedDirectory::restart_during(std::size_t commands, const std::function<void()>& call) {
  std::unique_lock lock(mutex_);
  restart_at_ = commands_ + commands;
  lock.unlock();
  call();
  lock.lock();
  if (restart_at_ != SIZE_MAX) lose_everything();
}

void SimulatedDirectory::lose_everything() {
  connections_.clear();
  values_.clear();
  log_.clear();
  restart_at_ = SIZE_MAX;
  ++restarts_;
}

void SimulatedDirectory::serve() {
  std::unique_lock lock(mutex_);
  std::vector<pollfd> watched;
  for (std::size_t host = 0; host < entrances_.size(); ++host) {
    if (entrances_[host].link != Link::Up) continue;
    const int listener = entrances_[host].listener.get();
    watched.push_back({listener, POLLIN});
    while (FileDescriptor socket{accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)}) {
      connections_.push_back({host, std::move(socket)});
    }
  }
  connections_.remove_if([&](Connection& connection) {
    if (entrances_[connection.host].link != Link::Up) return false;
    const int socket = connection.socket.get();
    std::array<char, 16384> bytes;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const ssize_t size = recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN)) return true;
    watched.push_back({socket, POLLIN});
    if (size < 0) return false;
    connection.input.append(bytes.data(), static_cast<std::size_t>(size));
    std::string replies;
    while (const auto command = take_command(connection.input)) {
      replies += answer(connection, *command);
      ++commands_;
    }
    send(socket, replies.data(), replies.size(), MSG_NOSIGNAL);
    return false;
  });
  if (commands_ >= restart_at_) lose_everything();
  lock.unlock();
  poll(watched.data(), watched.size(), 2);
}

std::string SimulatedDirectory::answer(Connection& connection, const Words& command) {
  const std::string& verb = command[0];
  if (verb == "EXEC") {
    const std::vector<Words> queued = std::exchange(connection.transaction, {}).value();
    for (const auto& [name, writes] : std::exchange(connection.watched, {})) {
      if (value_of(name).writes != writes) return "*-1\r\n";
    }
    Words replies;
    for (const Words& each : queued) replies.push_back(write(each));
    return array(replies);
  }
  if (connection.transaction) {
    connection.transaction->push_back(command);
  } else if (verb == "MULTI") {
    connection.transaction.emplace();
  } else if (verb == "WATCH") {
    for (const std::string& name : std::span(command).subspan(1)) {
      connection.watched.emplace(name, value_of(name).writes);
    }
  } else if (verb == "UNWATCH") {
    connection.watched.clear();
  } else if (verb == "CLUSTER") {
    const std::string master = array({text(""), number(entrances_[connection.host].port.number)});
    return array({array({number(0), number(16383), master})});
  } else {
    const std::string reply = read(command);
    return reply.empty() ? write(command) : reply;
  }
  return kOk;
}

// The reply is empty if the command is not one that reads.
std::string SimulatedDirectory::read(const Words& command) {
  const std::string& verb = command[0];
  if (verb == "INFO") {
    return text(fmt::format("run_id:{}\r\nrole:master\r\ncluster_enabled:{:d}\r\n", restarts_,
                            environment_flag("NPUKIT_MODEL_SHARD")));
  }
  if (verb == "XLEN") return number(log_.size());
  if (verb == "PTTL") {
    const Value& value = value_of(command[1]);
    return number(value.text ? (value.end - Clock::now()) / std::chrono::milliseconds(1) : -2);
  }
  Words items;
  if (verb == "TIME") {
    const std::int64_t now = microseconds();
    items = {text(std::to_string(now / 1000000)), text(std::to_string(now % 1000000))};
  } else if (verb == "MGET") {
    for (const std::string& name : std::span(command).subspan(1)) {
      items.push_back(text(value_of(name).text));
    }
  } else if (verb == "HVALS") {
    for (const auto& [field, bytes] : value_of(command[1]).fields) items.push_back(text(bytes));
  } else if (verb == "SMEMBERS") {
    for (const std::string& member : value_of(command[1]).members) items.push_back(text(member));
  } else if (verb == "SCAN") {
    for (const auto& [name, value] : values_) items.push_back(text(name));
    items = {text("0"), array(items)};
  } else if (verb == "XRANGE") {
    const std::string& first = command[2];
    auto entry =
        log_.lower_bound({std::stoll(first), std::stoll(first.substr(first.find('-') + 1))});
    for (; entry != log_.end() && items.size() < std::stoul(command[5]); ++entry) {
      const auto& [id, bytes] = *entry;
      items.push_back(array(
          {text(fmt::format("{}-{}", id.first, id.second)), array({text("e"), text(bytes)})}));
    }
  } else {
    return {};
  }
  return array(items);
}

std::string SimulatedDirectory::write(const Words& command) {
  const std::string& verb = command[0];
  Value& value = value_of(command.at(1));
  if (verb == "SET") {
    if (command.back() == (value.text ? "NX" : "XX")) return text({});
    value.text = command[2];
    if (command.size() > 4) {
      value.end = Clock::now() + std::chrono::milliseconds(std::stoi(command[4]));
    }
  } else if (verb == "HSET") {
    value.fields[command[2]] = command[3];
  } else if (verb == "HDEL") {
    value.fields.erase(command[2]);
  } else if (verb == "DEL") {
    for (const std::string& name : std::span(command).subspan(1)) {
      value_of(name) = {.writes = value_of(name).writes + 1};
    }
  } else if (verb == "SADD") {
    value.members.insert(command[2]);
  } else if (verb == "SREM") {
    value.members.erase(command[2]);
  } else if (verb == "XADD") {
    std::pair<std::int64_t, std::int64_t> id(microseconds() / 1000, 0);
    while (!log_.emplace(id, command.back()).second) ++id.second;
  } else {
    throw std::runtime_error("the directory does not know " + verb);
  }
  ++value.writes;
  return kOk;
}

SimulatedDirectory::Value& SimulatedDirectory::value_of(const std::string& name) {
  Value& value = values_[name];
  if (Clock::now() >= value.end) value = {.writes = value.writes + 1};
  return value;
}

std::int64_t SimulatedDirectory::microseconds() const {
  return (Clock::wall_time() + store::to_ns(ahead_)) / 1000;
}

}  // namespace npukit::test
