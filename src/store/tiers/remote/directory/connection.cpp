#include "store/tiers/remote/directory/connection.h"

#include <hiredis/read.h>
#include <poll.h>
#include <sys/socket.h>

#include <system_error>

#include "store/core/net/peer_user.h"

namespace npukit::store::directory {
namespace {

using ValueKind = Value::Kind;

// Replies may have this many bytes, and so many more for each byte of the commands.
constexpr std::size_t kReplyBytes = 32 << 20;
constexpr std::size_t kReplyBytesPerByte = 32;

std::string_view meaning_of(std::string_view refusal) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kMeanings = {{
      {"NOAUTH", "needs a password (NOAUTH)"},
      {"WRONGPASS", "refused the user or the password (WRONGPASS)"},
      {"ERR AUTH", "has no password, but the URL gives one"},
      {"READONLY", "is a read-only replica (READONLY)"},
      {"LOADING", "is still loading its data (LOADING)"},
      {"OOM", "has reached its maxmemory (OOM)"},
      {"DENIED", "is in protected mode, and needs a password to be set (DENIED)"},
      {"MOVED", "is part of a Redis Cluster, which is not supported (MOVED)"},
      {"CROSSSLOT", "is part of a Redis Cluster, which is not supported (CROSSSLOT)"},
  }};
  for (const auto& [start, meaning] : kMeanings) {
    if (refusal.starts_with(start)) return meaning;
  }
  return {};
}

}  // namespace

// Has hiredis put all values in one vector and all text in one string, where it would allocate an
// object for each.
struct RedisConnection::Parser {
  static void* add(const redisReadTask* task, ValueKind kind, std::int64_t number) {
    static_cast<Parser*>(task->privdata)->values.push_back({kind, number, {}});
    return task->privdata;
  }

  Parser() {
    functions.createString = [](const redisReadTask* task, char* bytes, std::size_t size) {
      static_cast<Parser*>(task->privdata)->text.append(bytes, size);
      return add(task, task->type == REDIS_REPLY_ERROR ? ValueKind::Refusal : ValueKind::Text,
                 static_cast<std::int64_t>(size));
    };
    // The count's type changed in hiredis 1.0.
    functions.createArray = [](const redisReadTask* task, auto count) -> void* {
      return add(task, ValueKind::Array, static_cast<std::int64_t>(count));
    };
    functions.createInteger = [](const redisReadTask* task, long long number) {
      return add(task, ValueKind::Number, number);
    };
    functions.createNil = [](const redisReadTask* task) { return add(task, ValueKind::Nil, 0); };
    functions.freeObject = [](void*) {};
  }

  void restart() {
    reader.reset(redisReaderCreateWithFunctions(&functions));
    if (!reader) throw std::bad_alloc();
    reader->privdata = this;
  }

  // Call it only once `text` has stopped growing.
  void point_at_text() {
    std::string_view rest = text;
    for (Value& value : values) {
      if (value.kind != ValueKind::Text && value.kind != ValueKind::Refusal) continue;
      value.text = rest.substr(0, static_cast<std::size_t>(value.number));
      rest.remove_prefix(value.text.size());
    }
  }

  redisReplyObjectFunctions functions{};
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader{nullptr, redisReaderFree};
  std::vector<Value> values;
  std::vector<std::size_t> ends;  // Each reply ends at this index in `values`.
  std::string text;
  std::array<char, 16384> input{};
};

RedisConnection::RedisConnection() : parser_(std::make_unique<Parser>()) {}
RedisConnection::~RedisConnection() = default;

Status RedisConnection::open(const DirectoryServer& server, Deadline deadline, std::stop_token stop,
                             const DerivedPasswords& derived) {
  server_ = server;
  stop_ = std::move(stop);
  parser_->restart();
  NPUKIT_TRY(connect(deadline));
  const bool has_login = !server_.user.empty() || !server_.password.empty();
  if (!has_login && !(derived.from_secret.empty() && derived.from_user_secret.empty())) {
    NPUKIT_TRY(log_in_if_asked(derived, deadline));
  }
  return log_in(deadline);
}

Status RedisConnection::connect(Deadline deadline) {
  const auto endpoint = net::Endpoint::of(server_.host, std::to_string(server_.port));
  if (endpoint.addresses.empty()) {
    return failed(Fault::Network, "does not have a numeric address");
  }
  auto socket =
      net::try_to_connect(endpoint.addresses.front(), net::Timeouts::until(deadline, stop_));
  if (!socket) return socket.error() == ETIMEDOUT ? silent() : broken(socket.error());
  socket_ = std::move(*socket);
  return {};
}

Status RedisConnection::log_in(Deadline deadline) {
  Commands commands;
  if (!server_.user.empty()) {
    commands.add({"AUTH", server_.user, server_.password});
  } else if (!server_.password.empty()) {
    commands.add({"AUTH", server_.password});
  }
  if (server_.database != 0) commands.add({"SELECT", std::to_string(server_.database)});
  if (commands.count() == 0) return {};
  logging_in_ = true;
  Status status = run(commands, deadline);
  logging_in_ = false;
  return status;
}

Status RedisConnection::log_in_if_asked(const DerivedPasswords& derived, Deadline deadline) {
  const auto was_refused = [this] { return reply(0)[0].kind == ValueKind::Refusal; };
  NPUKIT_TRY(exchange({{"MGET", kPrefix}}, deadline, "NOAUTH"));
  // Another user who had taken the port would learn the password of this user's directories.
  const bool is_own = net::peer_may_be_own_user(socket_.get());
  if (!was_refused()) {
    if (is_own || !derived.refuses_other_users) return {};
    return failed(Fault::NeedsLogin,
                  "is another user's, and has no password: to use it all the same, name it in "
                  "NPUKIT_CLUSTER");
  }
  for (const std::string& password :
       {derived.from_secret, is_own ? derived.from_user_secret : ""}) {
    if (password.empty()) continue;
    logging_in_ = true;
    const Status answered = exchange({{"AUTH", password}}, deadline, "WRONGPASS");
    logging_in_ = false;
    NPUKIT_TRY(answered);
    if (was_refused()) continue;
    server_.password = password;
    return {};
  }
  return failed(Fault::NeedsLogin,
                "needs a password (NOAUTH), and is not one that npukit started for this user or "
                "with this secret: give every host the same NPUKIT_SECRET_FILE, or set "
                "NPUKIT_CLUSTER_PASSWORD");
}

bool RedisConnection::is_usable() const {
  pollfd watched{.fd = socket_.get(), .events = POLLIN};
  return is_open() && poll(&watched, 1, 0) <= 0;
}

std::string RedisConnection::local_host() const {
  return net::SocketAddress::local_end_of(socket_.get()).host();
}

Status RedisConnection::wait_for(short event, Deadline deadline) {
  if (stop_.stop_requested() ||
      !net::wait_for(socket_.get(), event, net::Timeouts::until(deadline, stop_))) {
    return silent();
  }
  return {};
}

Status RedisConnection::send(std::string_view bytes, Deadline deadline) {
  while (true) {
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return broken(errno);
    if (sent > 0) bytes.remove_prefix(static_cast<std::size_t>(sent));
    if (bytes.empty()) return {};
    if (Clock::now() > deadline) return silent();
    NPUKIT_TRY(wait_for(POLLOUT, deadline));
  }
}

Status RedisConnection::receive(const Commands& commands, Deadline deadline) {
  Parser& parser = *parser_;
  const std::size_t limit = kReplyBytes + kReplyBytesPerByte * commands.bytes().size();
  for (std::size_t received = 0; received <= limit;) {
    NPUKIT_TRY(wait_for(POLLIN, deadline));
    const ssize_t size = recv(socket_.get(), parser.input.data(), parser.input.size(), 0);
    if (size == 0) return failed(Fault::HungUp, "closed the connection");
    if (size < 0 && errno != EAGAIN && errno != EINTR) return broken(errno);
    if (size < 0) continue;
    received += static_cast<std::size_t>(size);
    redisReaderFeed(parser.reader.get(), parser.input.data(), static_cast<std::size_t>(size));
    while (true) {
      void* whole = nullptr;
      if (redisReaderGetReply(parser.reader.get(), &whole) != REDIS_OK) return foreign();
      if (whole == nullptr) break;
      if (whole != &parser) return foreign();  // We never ask for RESP3 types.
      parser.ends.push_back(parser.values.size());
      if (parser.ends.size() < commands.count()) continue;
      if (parser.reader->pos != parser.reader->len) return foreign();
      return {};
    }
    if (Clock::now() > deadline) return silent();
  }
  return failed(Fault::Foreign, fmt::format("sent a reply of more than {} bytes", limit));
}

Status RedisConnection::run(const Commands& commands, Deadline deadline, WrongType wrong_type) {
  return exchange(commands, deadline, wrong_type == WrongType::IsIgnored ? "WRONGTYPE" : "");
}

Status RedisConnection::exchange(const Commands& commands, Deadline deadline,
                                 std::string_view tolerated) {
  if (!is_open()) return broken(ENOTCONN);
  parser_->values.clear();
  parser_->ends.clear();
  parser_->text.clear();
  fault_ = Fault::None;
  NPUKIT_TRY(send(commands.bytes(), deadline));
  // A server may refuse and hang up, and then the refusal says more.
  Status received = receive(commands, deadline);
  parser_->point_at_text();
  for (const Value& value : parser_->values) {
    if (value.kind != ValueKind::Refusal) continue;
    if (!tolerated.empty() && value.text.starts_with(tolerated)) continue;
    return refused(value.text);
  }
  return received;
}

std::span<const Value> RedisConnection::reply(std::size_t command) const {
  const std::size_t first = command == 0 ? 0 : parser_->ends[command - 1];
  return std::span(parser_->values).subspan(first, parser_->ends[command] - first);
}

Result<std::span<const Value>> RedisConnection::items(std::size_t command,
                                                      std::optional<std::size_t> count) {
  const auto values = reply(command);
  const std::size_t size = values.size() - 1;
  if (values[0].kind != ValueKind::Array || std::cmp_not_equal(values[0].number, size) ||
      size != count.value_or(size)) {
    return foreign();
  }
  return values.subspan(1);
}

bool RedisConnection::committed() const {
  return reply(parser_->ends.size() - 1)[0].kind != ValueKind::Nil;
}

Failure RedisConnection::foreign() {
  return failed(Fault::Foreign, "is not a Redis or Valkey server");
}

Failure RedisConnection::refused(std::string_view text) {
  const Fault fault = text.starts_with("NOAUTH") ? Fault::NeedsLogin : Fault::Refusal;
  if (const std::string_view meaning = meaning_of(text); !meaning.empty()) {
    return failed(fault, meaning);
  }
  // A refusal can quote the command, and so the password.
  if (logging_in_) return failed(fault, "refused the login or the database's number");
  std::string shown(text.substr(0, 160));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return failed(fault, "refused a command: " + shown);
}

Failure RedisConnection::silent() { return failed(Fault::Silence, "did not answer in time"); }

Failure RedisConnection::broken(int error_number) {
  if (error_number == ECONNRESET || error_number == EPIPE) {
    return failed(Fault::HungUp, "closed the connection");
  }
  return failed(Fault::Network,
                "cannot be reached: " + std::generic_category().message(error_number));
}

Failure RedisConnection::failed(Fault fault, std::string_view what) {
  close();
  fault_ = fault;
  return fail(ErrorCode::Unreachable, "the directory at {} {}", endpoint_of(server_), what);
}

}  // namespace npukit::store::directory
