// The directory knows which hosts are alive, and which of them hold each key.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "store/core/backend.h"

struct ssl_ctx_st;

namespace npukit::store {

inline constexpr std::uint32_t kMaxHosts = 1024;
inline constexpr std::size_t kMaxNameBytes = 63;
inline constexpr std::size_t kMaxAddressBytes = 127;
// Clients rely on the agent, or on the directory, for this long after its last heartbeat. The agent
// records both several times a second.
inline constexpr std::chrono::milliseconds kHeartbeatTimeout{1500};

// Tags an agent's records, and is never 0. Records of one that no live host has mean nothing.
using Incarnation = std::uint64_t;

struct HostUsage {
  std::uint64_t objects = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t disk_objects = 0;
  std::uint64_t disk_used_bytes = 0;
  std::uint64_t disk_capacity_bytes = 0;
};

struct HostRecord {
  Incarnation incarnation = 0;
  std::uint32_t rank = 0;  // It is below kMaxHosts, and no other live host's.
  std::uint64_t pool_id = 0;
  std::string name;
  std::string address;  // Peers connect here.
  HostUsage usage;
};

struct DirectoryTls {
  bool is_on = false;
  TlsFiles files;
  // The server's certificate must have the name in the URL, or else the one that a sentinel or
  // another node gave for this server.
  std::string name;
  std::string announced_name;
  std::shared_ptr<ssl_ctx_st> context;  // It is null until this process has read the files.

  bool operator==(const DirectoryTls&) const = default;
};

// This is one Redis or Valkey server, and how to log in.
struct DirectoryServer {
  std::string host;
  std::uint16_t port = 6379;
  std::string user;
  std::string password;
  std::uint32_t database = 0;
  DirectoryTls tls;

  bool operator==(const DirectoryServer&) const = default;
};

// This is one master of a Valkey or Redis Cluster.
struct Shard {
  std::string host;  // It is a numeric address.
  std::uint16_t port = 0;
  std::string name;  // The cluster announces it by this name or address.
  // It changes whenever the server may have lost writes. A record counts only if it has the stamp
  // of the shard that holds it.
  std::uint64_t stamp = 0;
  bool is_up = false;

  bool operator==(const Shard&) const = default;
  void fields(auto& archive) { archive(host, port, name, stamp, is_up); }
};

// It is empty for a directory of one server.
struct ShardMap {
  std::uint64_t version = 0;  // It is random, and new after each change.
  std::vector<Shard> shards;
  std::string owners;  // Each slot has a byte, which is its shard's index, or past them all.

  void fields(auto& archive) { archive(version, shards, owners); }
};

struct KeyRecord {
  std::uint32_t key = 0;  // It is the key's index in the look-up.
  Incarnation holder = 0;
  CopyInfo info;  // Its time is on the directory's clock.
};

// Orders the entries of the directory's log of removals. It is 0 before the first.
using LogPosition = std::uint64_t;

// Names one entry of a log. The random nonce tells it from another log's at the same position.
struct LogMark {
  LogPosition position = 0;
  std::uint64_t nonce = 0;
  WallTime time = 0;

  void fields(auto& archive) { archive(position, nonce, time); }
};

inline std::uint64_t cluster_id(std::string_view name) {
  return XXH3_64bits(name.data(), name.size()) | 1;
}

// Says which of its cluster's removals a host has applied. Its pool and its disk each keep a copy,
// which may be behind, but is never ahead. Times are on the pool's clock.
struct ClusterState {
  std::uint64_t cluster = 0;  // It is the hash of the name, and 0 if the host never joined.
  std::uint64_t host_id = 0;  // It is random, and unlike the pool's id outlasts a reboot.
  LogMark applied;
  LogMark last_removal;
  WallTime synced_at = 0;
  std::vector<std::uint64_t>
      peers;  // These hosts could have made a removal after that. They are sorted.

  // The host was out of touch between these times, and the log has been lost since.
  WallTime left_at = 0;
  WallTime returned_at = 0;
  LogPosition left_position = 0;
  bool is_unsure = false;  // The other hosts have yet to tell what it missed then.

  void fields(auto& archive) {
    archive(cluster, host_id, applied, last_removal, synced_at, peers);
    archive(left_at, returned_at, left_position, is_unsure);
  }
};

}  // namespace npukit::store
