// One connection to a Redis or Valkey server. hiredis parses the replies. The socket is ours, since
// hiredis's has no deadline for a whole exchange, raises SIGPIPE and survives exec.
#pragma once

#include <chrono>
#include <initializer_list>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "base/file.h"
#include "store/directory/address.h"
#include "store/directory/format.h"

struct redisReader;

namespace npukit::store::directory {

using Clock = std::chrono::steady_clock;

// How long a background thread waits for an answer before it calls the directory lost.
inline constexpr std::chrono::seconds kPatience{1};
inline Deadline patiently() { return Clock::now() + kPatience; }

// A pipeline of commands.
class Commands {
 public:
  Commands() = default;
  Commands(std::initializer_list<std::initializer_list<std::string_view>> commands) {
    for (const auto& words : commands) add(words);
  }

  void add(std::initializer_list<std::string_view> words) {
    begin(*words.begin(), words.size() - 1);
    for (const std::string_view word : std::span(words).subspan(1)) argument(word);
  }
  // A command whose arguments are these keys' names.
  void add(std::string_view verb, std::span<const Digest> keys);
  // Exactly `arguments` calls of argument() must follow.
  void begin(std::string_view verb, std::size_t arguments);
  void argument(std::string_view word);
  void clear() {
    bytes_.clear();
    count_ = 0;
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] std::size_t count() const { return count_; }

 private:
  void header(char kind, std::size_t number);

  std::string bytes_;
  std::size_t count_ = 0;
};

struct Value {
  enum class Kind : std::uint8_t { Nil, Text, Number, Array, Refusal };

  Kind kind = Kind::Nil;
  std::int64_t number = 0;  // Also the length of an array or a text.
  std::string_view text;    // Empty for the kinds that have none.
};

// Every failure is Unreachable, names its cause and closes the connection, which also ends any
// WATCH or MULTI. For one thread at a time.
class Connection {
 public:
  enum class Fault : std::uint8_t { None, Network, HungUp, Silence, Foreign, NeedsLogin, Refusal };
  enum class WrongType : std::uint8_t { Fails, IsIgnored };

  Connection();
  ~Connection();

  // Connects to a numeric address, and logs in. A request to stop ends this wait and later ones.
  Status open(const DirectoryServer& server, Deadline deadline, std::stop_token stop = {});
  void close() { socket_.close(); }
  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  // False too if the server has hung up since the last exchange.
  [[nodiscard]] bool is_usable() const;
  [[nodiscard]] const DirectoryServer& server() const { return server_; }
  [[nodiscard]] std::string local_host() const;
  [[nodiscard]] Fault fault() const { return fault_; }

  // One round trip. It fails if the server refuses any command.
  Status run(const Commands& commands, Deadline deadline, WrongType wrong_type = WrongType::Fails);

  // These are valid until the next run(). A reply is flat: an array is followed by its items.
  [[nodiscard]] std::span<const Value> reply(std::size_t command) const;
  // The items of a reply that must be a plain array, of `count` items if that is given.
  Result<std::span<const Value>> items(std::size_t command, std::optional<std::size_t> count = {});
  // Whether the last command, an EXEC, went through.
  [[nodiscard]] bool committed() const;
  // For a reply that Redis would not have given.
  Failure foreign();

 private:
  struct Parser;

  Status connect(Deadline deadline);
  Status log_in(Deadline deadline);
  Status wait_for(short event, Deadline deadline);
  Status send(std::string_view bytes, Deadline deadline);
  Status receive(const Commands& commands, Deadline deadline);
  Failure refused(std::string_view text);
  Failure broken(int error_number);
  Failure failed(Fault fault, std::string_view what);

  DirectoryServer server_;
  std::stop_token stop_;
  FileDescriptor socket_;
  std::unique_ptr<Parser> parser_;
  Fault fault_ = Fault::None;
  bool logging_in_ = false;
};

}  // namespace npukit::store::directory
