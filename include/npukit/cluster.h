// The store beyond one host's memory: the agent that joins a pool to a cluster and to a disk, and
// what clients can learn about both.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "npukit/error.h"

namespace npukit {

enum class Tier : std::uint8_t { Memory, Disk };

// Paths of PEM files. TLS is on when there is a certificate, and then both ends must show one that
// the authority signed.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
  std::string key_password;  // A file that holds it. Optional.
  std::string revocations;   // Optional.
};

// The pool's other clients take what they need of these from the agent.
struct AgentOptions {
  // The directory: redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or
  // redis+sentinel://[[USER]:PASSWORD@]HOST:PORT[,HOST:PORT...]/MASTER. Empty: $NPUKIT_CLUSTER,
  // else no cluster. Without a password in it: $NPUKIT_CLUSTER_PASSWORD, else, if the server asks
  // for one, that of a directory which npukit started.
  std::string cluster;
  // Where peers connect. Port 0 picks one. "auto" is the interface that reaches the directory, once
  // that has answered.
  std::string listen = "127.0.0.1:0";
  // What peers are told instead, behind NAT or a port mapping.
  std::string advertise;
  // Shown in lists of hosts. Empty: the host's name.
  std::string name;
  // What peers must prove that they know, or a file that holds it. With neither:
  // $NPUKIT_SECRET_FILE, else $NPUKIT_SECRET. With no secret and no TLS, the only peers are this
  // user's agents on loopback.
  std::string secret;
  std::string secret_file;
  TlsFiles tls;
  // With no secret and no TLS, lets in whoever can connect, also from beyond loopback.
  // NPUKIT_INSECURE=1 does the same.
  bool insecure = false;
  // Values go over UCX, which neither authenticates nor encrypts. NPUKIT_UCX=1 does the same.
  bool ucx = false;
  // The most connections that one call uses to one host.
  unsigned streams = 4;
  // How long a look-up waits for the directory before it reports misses.
  std::chrono::milliseconds lookup_timeout{20};

  // A folder for values that leave memory, and the most that it may hold. Empty: none.
  std::string disk;
  std::uint64_t disk_size = 0;

  // If the pool has an agent, wait in the background to succeed it, instead of failing with Busy.
  // Such an agent also gives way to one that does not stand by.
  bool standby = false;
};

// Where a put goes.
struct Placement {
  // Hosts that get a copy: first the preferred ones, then this one if it has memory, then others.
  std::uint32_t replicas = 1;
  std::vector<std::uint32_t> preferred_ranks;
  // Return only when other hosts can find the keys, or after a look-up's timeout.
  bool wait_until_listed = false;
};

struct Replica {
  std::uint32_t rank = 0;
  Tier tier = Tier::Memory;
  std::uint64_t size = 0;
};

struct HostInfo {
  std::uint32_t rank = 0;
  std::string name;
  std::string address;
  bool local = false;
  bool reachable = true;  // False from a failed transfer until it answers again.
  std::uint64_t objects = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t capacity_bytes = 0;
  std::uint64_t disk_objects = 0;
  std::uint64_t disk_used_bytes = 0;
  std::uint64_t disk_capacity_bytes = 0;
};

enum class DirectoryState {
  None,     // The pool has no agent, or its agent has no cluster.
  Waiting,  // It has never answered, so the pool behaves as a single host.
  Up,
  Down,
};

// "none", "waiting", "up" or "down".
const char* to_string(DirectoryState state);

enum class DiskState : std::uint64_t {
  None,  // The pool has no agent, or its agent has no disk.
  Ok,
  Recovered,  // It works, but has lost values in the last ten minutes.
  Failing,    // The last write failed.
  Missing,    // Its folder has gone, and what is in its place cannot be used.
};

// "none", "ok", "recovered", "failing" or "missing".
const char* to_string(DiskState state);

// As of a moment ago. Totals count from the agent's start.
struct AgentStats {
  std::uint64_t peers = 0;  // Other live hosts.
  std::uint64_t connections = 0;
  std::uint64_t refused_connections = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received_bytes = 0;
  std::uint64_t listed_keys = 0;
  std::uint64_t pending_listings = 0;
  std::uint64_t republications = 0;
  std::uint64_t disk_objects = 0;
  std::uint64_t disk_used_bytes = 0;
  std::uint64_t disk_capacity_bytes = 0;
  std::uint64_t disk_queued = 0;
  std::uint64_t disk_writes = 0;
  std::uint64_t disk_written_bytes = 0;
  std::uint64_t disk_reads = 0;
  std::uint64_t disk_read_bytes = 0;
  std::uint64_t disk_missed = 0;  // Values that left memory before the disk could take them.
  std::uint64_t disk_damaged = 0;
  std::uint64_t disk_write_errors = 0;
  std::uint64_t disk_losses = 0;  // Times that its folder, or files in it, were found gone.
  DiskState disk_state = DiskState::None;
};

struct AgentStatus {
  bool running = false;
  DirectoryState directory = DirectoryState::None;
  std::string directory_url;  // Without its password.
  std::string problem;        // Why the directory is not up.
  // Its kind. Unreachable: no answer. Incompatible: another service has the port. PermissionDenied:
  // this host is turned away. InvalidArgument: it needs a secret or TLS to share beyond loopback.
  ErrorCode problem_code = ErrorCode::Unreachable;
  std::string name;
  std::string address;  // Where peers connect.
  std::uint32_t rank = 0;
  std::uint64_t epoch = 0;
  AgentStats stats;
};

struct Histogram {
  // Bucket N counts calls of up to 2^N microseconds that no earlier bucket does. The last has the
  // rest.
  std::array<std::uint64_t, 25> buckets{};
  std::uint64_t total_ns = 0;
};

// What the pool's clients have done, since it first had an agent or was first asked for this.
struct Traffic {
  struct Flow {
    std::uint64_t values = 0;
    std::uint64_t bytes = 0;
  };

  Flow memory_hits;
  Flow disk_hits;
  Flow remote_hits;
  Flow puts;  // Into memory, those from peers and from the disk included.
  std::uint64_t misses = 0;
  std::uint64_t directory_timeouts = 0;
  // Of whole calls. Single look-ups and small single gets that hit in memory are too quick to time.
  Histogram look_up_latency;
  Histogram get_latency;
  Histogram put_latency;
};

}  // namespace npukit
