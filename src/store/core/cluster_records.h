// The directory knows which hosts are alive, and which of them hold each key.
#pragma once

#include <cstdint>
#include <string>

#include "store/core/backend.h"

namespace npukit::store {

inline constexpr std::uint32_t kMaxHosts = 1024;
inline constexpr std::size_t kMaxNameBytes = 63;
inline constexpr std::size_t kMaxAddressBytes = 127;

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

// This is one Redis or Valkey server, and how to log in.
struct DirectoryServer {
  std::string host;
  std::uint16_t port = 6379;
  std::string user;
  std::string password;
  std::uint32_t database = 0;

  bool operator==(const DirectoryServer&) const = default;
};

struct KeyRecord {
  std::uint32_t key = 0;  // It is the key's index in the look-up.
  Incarnation holder = 0;
  CopyInfo info;
};

}  // namespace npukit::store
