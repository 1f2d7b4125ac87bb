#include "store/core/transport/connection_table.h"

#include <sys/resource.h>

namespace npukit::store::transport {

ConnectionTable::ConnectionTable(std::size_t max_peers, std::size_t max_handshakes) {
  rlimit files{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  const std::size_t eighth = std::max<std::size_t>(files.rlim_cur / 8, 1);
  max_peers_ = std::min(max_peers, 5 * eighth);
  max_pending_ = std::min(max_handshakes, eighth);
}

void ConnectionTable::add(const std::shared_ptr<ServerConnection>& connection) {
  const std::scoped_lock lock(mutex_);
  if (pending_.size() >= max_pending_) disconnect_one_pending();
  connection->id = next_id_++;
  all_[connection->id] = {connection};
  pending_[connection->id] = connection.get();
  if (is_closed_) connection->channel.shut_down();
}

// Picks the oldest from the host that has the most, and a silent one before one that sent data.
void ConnectionTable::disconnect_one_pending() {
  std::unordered_map<std::string_view, std::size_t> from_host;
  for (const auto& [id, pending] : pending_) ++from_host[pending->host];
  const auto chosen = std::ranges::max_element(pending_, {}, [&](const auto& entry) {
    return std::pair(from_host[entry.second->host], !entry.second->has_sent_data);
  });
  chosen->second->disconnect("too many connections are in the handshake");
  pending_.erase(chosen);
}

bool ConnectionTable::admit(const ServerConnection& connection) {
  const std::scoped_lock lock(mutex_);
  if (peers_ >= max_peers_) return false;
  pending_.erase(connection.id);
  all_.at(connection.id).is_admitted = true;
  ++peers_;
  return true;
}

void ConnectionTable::remove(const ServerConnection& connection) {
  const std::scoped_lock lock(mutex_);
  if (all_.at(connection.id).is_admitted) --peers_;
  pending_.erase(connection.id);
  all_.erase(connection.id);
}

void ConnectionTable::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  for (const auto& [id, entry] : all_) entry.connection->channel.shut_down();
}

std::shared_ptr<ServerConnection> ConnectionTable::find(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = all_.find(id);
  return found != all_.end() ? found->second.connection : nullptr;
}

std::vector<std::shared_ptr<ServerConnection>> ConnectionTable::due(Deadline now) const {
  std::vector<std::shared_ptr<ServerConnection>> found;
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, entry] : all_) {
    if (now >= entry.connection->deadline.load() || entry.connection->service.is_due(now)) {
      found.push_back(entry.connection);
    }
  }
  return found;
}

std::size_t ConnectionTable::size() const {
  const std::scoped_lock lock(mutex_);
  return all_.size();
}

}  // namespace npukit::store::transport
