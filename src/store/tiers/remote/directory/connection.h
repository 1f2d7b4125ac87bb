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
#include "store/tiers/remote/directory/address.h"
#include "store/tiers/remote/directory/commands.h"
#include "store/tiers/remote/directory/format.h"

struct redisReader;

namespace npukit::store::directory {

// A background thread waits this long for an answer before it treats the directory as lost.
inline constexpr std::chrono::seconds kTimeout{1};
inline Deadline default_deadline() { return Clock::now() + kTimeout; }

struct Value {
  enum class Kind : std::uint8_t { Nil, Text, Number, Array, Refusal };

  Kind kind = Kind::Nil;
  std::int64_t number = 0;  // It is also the length of an array or a text.
  std::string_view text;    // It is empty for the kinds that have none.
};

// Every failure is Unreachable, names its cause and closes the connection, which also ends any
// WATCH or MULTI. It is for one thread at a time. In a forked child it is closed.
class RedisConnection {
 public:
  enum class Fault : std::uint8_t { None, Network, HungUp, Silence, Foreign, NeedsLogin, Refusal };
  enum class WrongType : std::uint8_t { Fails, IsIgnored };

  RedisConnection();
  ~RedisConnection();

  // Connects to a numeric address, and logs in. A request to stop ends this wait and later ones.
  // Afterwards server() has the derived password that was taken, if any was.
  Status open(const DirectoryServer& server, Deadline deadline, std::stop_token stop = {},
              const DerivedPasswords& derived = {});
  void close() { socket_ = {}; }
  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  // It is also false if the server has hung up since the last exchange.
  [[nodiscard]] bool is_usable() const;
  [[nodiscard]] const DirectoryServer& server() const { return server_; }
  [[nodiscard]] std::string local_host() const;
  [[nodiscard]] Fault fault() const { return fault_; }

  // It takes one round trip, and fails if the server refuses any command.
  Status run(const Commands& commands, Deadline deadline, WrongType wrong_type = WrongType::Fails);

  // These are valid until the next run(). A reply is flat: an array is followed by its items.
  [[nodiscard]] std::span<const Value> reply(std::size_t command) const;
  // Returns the items of a reply that must be a plain array, of `count` items if that is given.
  Result<std::span<const Value>> items(std::size_t command, std::optional<std::size_t> count = {});
  // Tells whether the last command, an EXEC, went through.
  [[nodiscard]] bool committed() const;
  // Returns the failure for a reply that Redis would not have given.
  Failure foreign();

 private:
  struct Parser;

  Status connect(Deadline deadline);
  Status log_in(Deadline deadline);
  Status log_in_if_asked(const DerivedPasswords& derived, Deadline deadline);
  // Works like run(), but a refusal that begins with `tolerated` is a reply like any other.
  Status exchange(const Commands& commands, Deadline deadline, std::string_view tolerated);
  Status wait_for(short event, Deadline deadline);
  Status send(std::string_view bytes, Deadline deadline);
  Status receive(const Commands& commands, Deadline deadline);
  Failure refused(std::string_view text);
  Failure silent();
  Failure broken(int error_number);
  Failure failed(Fault fault, std::string_view what);

  DirectoryServer server_;
  std::stop_token stop_;
  ParentDescriptor socket_;
  std::unique_ptr<Parser> parser_;
  Fault fault_ = Fault::None;
  bool logging_in_ = false;
};

}  // namespace npukit::store::directory
