// What the transport's tests share.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "store/core/transport/channel.h"
#include "store/core/transport/peer.h"
#include "store/core/transport/server.h"
#include "support/process.h"
#include "support/results.h"
#include "transport/memory_holder.h"

namespace npukit::test {

using namespace store;
using namespace std::chrono_literals;

inline constexpr const char* kAnyPort = "127.0.0.1:0";
inline constexpr const char* kSecret = "correct horse battery staple";
inline constexpr std::size_t kLarge = (std::size_t{6} << 20) + 123;

// Bytes that differ from place to place, and from seed to seed.
std::string pattern(std::size_t size, std::uint64_t seed);

// A folder that goes with the process that made it.
const std::string& scratch_folder();
// `name` is one of those in make_certificates.sh.
TlsFiles tls_of(const std::string& name);

Result<std::string> fetch_one(Peer& peer, std::string_view key, std::size_t size,
                              std::optional<ValueOffset> range = {});
Status send_one(Peer& peer, std::string_view key, std::string_view value);
Status ping(Peer& peer);

// Connections on which a test writes the frames itself.
std::unique_ptr<transport::Channel> connect_raw(const std::string& address);
std::unique_ptr<transport::Channel> connect_admitted(const std::string& address);
// Reads until the other end hangs up, and gives what it sent.
std::string read_to_end(transport::Channel& channel);

template <typename Action>
std::chrono::milliseconds time_of(Action action) {
  const auto start = Clock::now();
  action();
  return std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start);
}

// An agent in a process of its own, which holds pattern(kLarge, 1) under "large".
class AgentProcess {
 public:
  explicit AgentProcess(const ServerOptions& options,
                        const std::function<void(MemoryBackend&)>& prepare = {});
  void freeze() const;

  std::string address;
  std::unique_ptr<Child> child;
};

}  // namespace npukit::test
