// An agent joins a pool to a cluster and to a disk. These are its options and its status.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "npukit/error.h"

namespace npukit {

enum class Tier : std::uint8_t { Memory, Disk };

// These are paths of PEM files. TLS is on when there is a certificate, and then both ends must show
// one that the authority signed.
struct TlsFiles {
  std::string authority;
  std::string certificate;
  std::string key;
  std::string key_password;  // This optional file holds the password.
  std::string revocations;   // It is optional.

  bool operator==(const TlsFiles&) const = default;
};

// The pool's other clients take what they need of these from the agent.
struct AgentOptions {
  // The directory is redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or
  // redis+sentinel://[[USER]:PASSWORD@]HOST:PORT[,HOST:PORT...]/MASTER. It defaults to
  // $NPUKIT_CLUSTER, else to no cluster. The password defaults to $NPUKIT_CLUSTER_PASSWORD, else,
  // if the server asks for one, to that of a directory which npukit started. The server may be any
  // node of a Valkey or Redis Cluster. With rediss in place of redis, the link uses TLS.
  std::string cluster;
  // Peers connect here. Port 0 picks one. "auto" is the interface that reaches the directory, once
  // that has answered.
  std::string listen = "127.0.0.1:0";
  // Peers are told this address instead, as needed behind NAT or a port mapping.
  std::string advertise;
  // Lists of hosts show it. It defaults to the host's name.
  std::string name;
  // Peers must prove that they know this secret, or the one in the file. The default is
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
  // One call uses at most this many connections to one host.
  unsigned streams = 4;
  // A look-up waits this long for the directory before it reports misses.
  std::chrono::milliseconds lookup_timeout{20};

  // Values that leave memory go to this folder, if set, which holds at most `disk_size` bytes.
  std::string disk;
  std::uint64_t disk_size = 0;

  // If the pool has an agent, wait in the background to succeed it, instead of failing with Busy.
  // Such an agent also gives way to one that does not stand by.
  bool standby = false;

  // The pool and its disk record this, and drop their values when they join a cluster of another
  // name. It defaults to $NPUKIT_CLUSTER_NAME, else to the directory's URL. A directory refuses a
  // host whose given name differs from the one that an earlier host gave.
  std::string cluster_name;

  // The host keeps a copy of a value that it has read from others this many times, up to 15. With 0
  // it keeps none.
  unsigned hot_reads = 4;
  // At its start, the agent copies up to this many bytes of the other hosts' retained and most read
  // values into free memory, in the background.
  std::uint64_t warm_up = 0;
  // These are for a rediss:// directory. Without an authority the system's are trusted, and the
  // certificate is optional. The default is $NPUKIT_CLUSTER_TLS_CA, _CERT and _KEY, else `tls`.
  TlsFiles cluster_tls;
};

// Says where a put goes.
struct Placement {
  // This many hosts get a copy: the preferred ones, then this one if it has memory, then others.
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
  bool reachable = true;  // It is false from a failed transfer until the host answers again.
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

// Returns "none", "waiting", "up" or "down".
const char* to_string(DirectoryState state);

enum class DiskState : std::uint64_t {
  None,  // The pool has no agent, or its agent has no disk.
  Ok,
  Recovered,  // It works, but has lost values in the last ten minutes.
  Failing,    // The last write failed.
  Missing,    // Its folder has gone, and what is in its place cannot be used.
};

// Returns "none", "ok", "recovered", "failing" or "missing".
const char* to_string(DiskState state);

// The numbers are a moment old. Totals count from the agent's start.
struct AgentStats {
  std::uint64_t peers = 0;  // It counts the other live hosts.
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
  std::uint64_t disk_missed = 0;  // These values left memory before the disk could take them.
  std::uint64_t disk_damaged = 0;
  std::uint64_t disk_write_errors = 0;
  // It counts the times that the folder or its files were found gone.
  std::uint64_t disk_losses = 0;
  DiskState disk_state = DiskState::None;
};

// This is one thing that can keep an agent from doing all that its options ask.
struct ReadinessCheck {
  std::string cause;  // It is a word for programs, which several checks may share.
  bool fails = false;
  std::string problem;  // It names no host, address or path.
  std::string remedy;   // It is empty if there is nothing to put right.
  std::string detail;   // It may name an address.
};

struct AgentStatus {
  bool running = false;
  DirectoryState directory = DirectoryState::None;
  std::string directory_url;  // The password is left out.
  std::string problem;        // It says why the directory is not up.
  // Unreachable means no answer, Incompatible that another service has the port, PermissionDenied
  // that this host is refused, and InvalidArgument that sharing needs a secret or TLS.
  ErrorCode problem_code = ErrorCode::Unreachable;
  std::string name;
  std::string address;  // Peers connect here.
  std::uint32_t rank = 0;
  std::string cluster_name;
  std::string absent_hosts;  // It names those that have left in the last 10 minutes.
  AgentStats stats;
  std::vector<ReadinessCheck> checks;  // The agent is ready while none fails.
};

struct Histogram {
  // Bucket N counts calls of up to 2^N microseconds that no earlier bucket does. The last has the
  // rest.
  std::array<std::uint64_t, 25> buckets{};
  std::uint64_t total_ns = 0;
};

// Counts what the pool's clients have done since it first had an agent or was first asked for this.
struct Traffic {
  struct Flow {
    std::uint64_t values = 0;
    std::uint64_t bytes = 0;
  };

  Flow memory_hits;
  Flow disk_hits;
  Flow remote_hits;
  Flow puts;  // It counts puts into memory, including those from peers and from the disk.
  std::uint64_t misses = 0;
  std::uint64_t directory_timeouts = 0;
  // These time whole calls, except single look-ups and small single gets that hit in memory.
  Histogram look_up_latency;
  Histogram get_latency;
  Histogram put_latency;
};

}  // namespace npukit
