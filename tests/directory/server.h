// Real servers on loopback, and hosts that join them.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/file.h"
#include "store/tiers/remote/directory/client.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::test {

using store::Clock;
using Words = std::vector<std::string>;

inline store::Deadline in(std::chrono::milliseconds time) { return Clock::now() + time; }
inline store::Deadline soon() { return in(std::chrono::seconds(20)); }

// Like eventually(), but light enough for a condition that asks a server.
bool comes_true(const std::function<bool()>& condition);

struct Port {
  Port();  // Bound on 127.0.0.1, and not listening. A server can bind it too.

  FileDescriptor socket;
  std::uint16_t number = 0;
};

// NPUKIT_TEST_DIRECTORY_SERVER, or redis-server. Its default user has the ACL of
// python/npukit/directory.py, and ask() is another user, who may do anything.
class Server {
 public:
  struct Options {
    std::string settings;
    std::string login = "nopass";  // More rules for the default user.
    bool sentinel = false;
    bool is_node = false;  // It can be part of a cluster.
  };

  Server() : Server(Options()) {}
  explicit Server(Options options);
  ~Server();

  void start();  // Again, on the same port and with whatever was saved.
  void kill();
  void signal(int number) const;

  // The reply's texts and numbers, flat.
  Words ask(const Words& command) const;
  [[nodiscard]] std::string info(const std::string& field) const;
  [[nodiscard]] std::uint16_t port() const { return port_.number; }
  [[nodiscard]] std::uint16_t bus_port() const { return bus_port_.number; }
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string url(const std::string& login = "") const;
  [[nodiscard]] std::unique_ptr<store::DirectoryClient> client() const;
  static std::string acl();

 private:
  Options options_;
  Port port_;  // Held throughout, so that no other test's server gets it during an outage.
  Port bus_port_;
  std::filesystem::path folder_;
  pid_t pid_ = 0;
};

// A Valkey or Redis Cluster whose masters have equal ranges of slots. It never fails over by
// itself.
class Shards {
 public:
  explicit Shards(std::size_t count);

  // Returns once it has its master's data.
  Server& add_replica(const Server& master);
  // Returns once every node that runs has heard of it.
  void promote(const Server& replica) const;
  // Moves the slot with its keys, and calls `midway` when the keys have gone but not the slot.
  void move_slot(std::size_t slot, const Server& from, const Server& to,
                 const std::function<void()>& midway = {}) const;
  [[nodiscard]] std::size_t first_owner(std::size_t slot) const;

  std::deque<Server> nodes;

 private:
  void introduce(const Server& node) const;
  void wait_until_agreed() const;

  std::size_t count_;
};

inline constexpr store::WallTime kPutAt = 1000;  // It is the time of every Host::put().

// With a group size, each run of that many numbers is a group.
store::Digest key(std::uint64_t number, std::size_t group_size = 0);
std::vector<store::Digest> keys(std::uint64_t first, std::uint64_t count,
                                std::size_t group_size = 0);
std::string name_of(const store::Digest& key);

// A registrar, and all that its listener has heard.
class Host final : public store::RegistrarListener {
 public:
  struct Heard {
    std::optional<store::DirectoryView> view;  // Nothing during an outage.
    std::vector<store::Removal> removals;
    store::ClusterState state;
    store::SyncStatus sync;
    std::map<std::string, store::NamespaceSettings> settings;
    int foreign_clusters = 0;
    Words losses;
    int answers = 0;
    int refusals = 0;
  };

  Host(const std::string& url, std::uint64_t pool_id, store::RegistrarOptions options = {},
       bool refuses = false, store::Duration clock_ahead = {});

  // Lists keys with their number as the size.
  void put(std::uint64_t first, std::uint64_t count, std::uint64_t serial = 1) const;
  void remove(std::uint64_t first, std::uint64_t count) const;
  // Adds the removal of a key to the log, and returns its time.
  store::WallTime log_removal(std::uint64_t number);
  // Stops the registrar, and returns the options with which the host would come back.
  store::RegistrarOptions stop();
  [[nodiscard]] Heard heard() const;
  // It has the map that the host has now.
  [[nodiscard]] std::unique_ptr<store::DirectoryClient> client() const;
  // These wait.
  [[nodiscard]] bool sees(std::size_t others) const;
  [[nodiscard]] std::string loss() const;

  Result<std::string> peer_address(const std::string& local_host) override;
  store::HostUsage usage() override;
  store::WallTime now() override;
  Status apply(store::Removals removals, store::WallTime clock_offset) override;
  Status drop_older(store::WallTime time) override;
  Status drop_other_cluster() override;
  void log_replaced() override {}
  void save(const store::ClusterState& state) override;
  void in_sync(const store::SyncStatus& status) override;
  std::uint64_t settings_version() override { return settings_version_; }
  std::vector<store::NamespaceSettings> settings() override;
  std::vector<store::IdentityRecord> identities() override { return {}; }
  void merge(const store::NamespaceSettings& settings) override;
  void view_changed(const store::DirectoryView& view) override;
  void directory_answered() override;
  void directory_lost(const Error& cause) override;

  std::size_t group_size = 0;  // It applies to the keys of put() and remove().
  std::atomic<bool> refusing;  // To give an address or apply a removal.
  std::atomic<bool> stalled = false;
  std::atomic<std::uint64_t> capacity = 1000;

 private:
  Status refuse_if_asked();

  const store::Duration clock_ahead_;
  std::atomic<std::uint64_t> settings_version_ = 0;
  mutable std::mutex mutex_;
  store::WallTime last_time_ = 0;
  Heard heard_;

 public:
  std::unique_ptr<store::Registrar> registrar;  // Last, so that it stops first.
};

// How many of the keys have a record of a live host.
std::size_t count_listed(store::DirectoryClient& client, std::uint64_t first, std::uint64_t count);

}  // namespace npukit::test
