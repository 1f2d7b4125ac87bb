// hiredis parses a Redis or Valkey server's replies. The socket is ours, since hiredis's has no
// deadline for a whole exchange, raises SIGPIPE and survives exec.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "store/core/net/socket.h"
#include "store/core/transport/tls.h"
#include "store/tiers/remote/directory/address.h"
#include "store/tiers/remote/directory/commands.h"
#include "store/tiers/remote/directory/format.h"

struct redisReader;

namespace npukit::store::directory {

// A background thread waits this long for an answer before it treats the directory as lost.
inline constexpr std::chrono::seconds kTimeout{1};
inline Deadline default_deadline() { return Clock::now() + kTimeout; }

// Reads the files, if TLS is on and they have not been read.
Status load_tls(DirectoryTls& tls);

struct Value {
  enum class Kind : std::uint8_t { Nil, Text, Number, Array, Refusal };

  Kind kind = Kind::Nil;
  std::int64_t number = 0;  // It is also the length of an array or a text.
  std::string_view text;    // It is empty for the kinds that have none.
};

// Every failure is Unreachable, names its cause in words that diagnosis_of() knows, and closes the
// connection, which also ends any WATCH or MULTI. It is for one thread at a time. In a forked child
// it is closed.
class RedisConnection {
 public:
  enum class Fault : std::uint8_t {
    None,
    Network,
    HungUp,
    Silence,
    Foreign,
    NeedsLogin,
    Certificate,
    Full,
    Refusal
  };
  enum class Refusals : std::uint8_t { Fail, AreReplies };
  struct Exchange {
    RedisConnection* connection;
    const Commands* commands;
    Status* outcome;
  };

  RedisConnection();
  ~RedisConnection();

  // Connects to a numeric address, and logs in. A request to stop ends this wait and later ones.
  // Afterwards server() has the derived password that was taken, if any was.
  Status open(const DirectoryServer& server, Deadline deadline, std::stop_token stop = {},
              const DerivedPasswords& derived = {});
  // Works like open(), but returns at once, and leaves the rest to the next run. A run that ends
  // before the login does leaves the connection open, so short deadlines get there in the end.
  Status start(const DirectoryServer& server, std::stop_token stop = {});
  void close() { socket_ = {}; }
  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  // It is also false if the server has hung up since the last exchange.
  [[nodiscard]] bool is_usable() const;
  [[nodiscard]] const DirectoryServer& server() const { return server_; }
  [[nodiscard]] std::string local_host() const;
  [[nodiscard]] Fault fault() const { return fault_; }

  // It takes one round trip, and fails if the server refuses any command.
  Status run(const Commands& commands, Deadline deadline, Refusals refusals = Refusals::Fail);
  // Runs them all at the same time, so that a silent server holds up no other's replies.
  static void run_all(std::span<const Exchange> exchanges, Deadline deadline, Refusals refusals);

  // These are valid until the next run(). A reply is flat: an array is followed by its items.
  [[nodiscard]] std::span<const Value> reply(std::size_t command) const;
  // Returns the items of a reply that must be a plain array, of `count` items if that is given.
  Result<std::span<const Value>> items(std::size_t command, std::optional<std::size_t> count = {});
  // Tells whether the last command, an EXEC, went through.
  [[nodiscard]] bool committed() const;
  // Returns the failure for a reply that Redis would not have given.
  Failure foreign();
  // Returns the failure for a refusal that was a reply.
  Failure refused(std::string_view text);

 private:
  struct Parser;

  enum class Phase : std::uint8_t { Connecting, Handshake, Login, Ready };

  Status log_in_if_asked(const DerivedPasswords& derived, Deadline deadline);
  void begin_login();
  void begin(const Commands& commands);
  // These do what they can without waiting, and tell whether they have finished.
  Result<bool> advance(const Commands& commands, Deadline deadline, Refusals refusals);
  Result<bool> finish_connecting();
  Result<bool> shake_hands();
  Result<bool> transfer(Deadline deadline, Refusals refusals);
  Result<bool> send();
  Result<bool> receive(Deadline deadline);
  // It gives 0 if the socket is not ready.
  Result<std::size_t> moved(ssize_t count, short event);
  Result<std::size_t> moved(const Result<std::size_t>& by_tls);
  Failure silent();
  Failure broken(int error_number);
  Failure failed(Fault fault, std::string_view what);

  DirectoryServer server_;
  std::stop_token stop_;
  ParentDescriptor socket_;
  std::unique_ptr<transport::TlsSession> tls_;
  std::unique_ptr<Parser> parser_;
  Phase phase_ = Phase::Connecting;
  Deadline ready_by_;  // A later timeout starts afresh, since TCP tries ever more seldom.
  short awaited_ = 0;
  bool has_answered_ = false;
  Commands login_;
  std::string_view unsent_;
  std::size_t replies_due_ = 0;
  std::size_t reply_bytes_ = 0;
  std::size_t max_reply_bytes_ = 0;
  Fault fault_ = Fault::None;
};

}  // namespace npukit::store::directory
