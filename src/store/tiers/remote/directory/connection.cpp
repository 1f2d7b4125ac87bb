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
  constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kMeanings = {{
      {"NOAUTH", "needs a password (NOAUTH)"},
      {"WRONGPASS", "refused the user or the password (WRONGPASS)"},
      {"ERR AUTH", "has no password, but this host gives one"},
      {"ERR SELECT", "is a cluster, which has no database but 0"},
      {"ERR DB index", "has no database of that number"},
      {"READONLY", "is a read-only replica (READONLY)"},
      {"LOADING", "is still loading its data (LOADING)"},
      {"OOM", "has reached its maxmemory (OOM)"},
      {"DENIED", "is in protected mode, and needs a password to be set (DENIED)"},
      {"MOVED",
       "has given the slot to another node, or its cluster is unseen without INFO (MOVED)"},
      {"ASK", "is moving the slot to another node (ASK)"},
      {"CLUSTERDOWN", "is part of a cluster that is down (CLUSTERDOWN)"},
  }};
  for (const auto& [start, meaning] : kMeanings) {
    if (refusal.starts_with(start)) return meaning;
  }
  return {};
}

}  // namespace

Status load_tls(DirectoryTls& tls) {
  if (!tls.is_on || tls.context) return {};
  NPUKIT_ASSIGN(tls.context, transport::load_client_tls(tls.files));
  return {};
}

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

Status RedisConnection::start(const DirectoryServer& server, std::stop_token stop) {
  close();
  server_ = server;
  stop_ = std::move(stop);
  phase_ = Phase::Connecting;
  ready_by_ = default_deadline();
  tls_.reset();
  has_answered_ = false;
  parser_->restart();
  const auto endpoint = net::Endpoint::of(server_.host, std::to_string(server_.port));
  if (endpoint.addresses.empty()) {
    return failed(Fault::Network, "does not have a numeric address");
  }
  auto socket = net::start_connecting(endpoint.addresses.front());
  if (!socket) return broken(socket.error());
  socket_ = std::move(*socket);
  return {};
}

Status RedisConnection::open(const DirectoryServer& server, Deadline deadline, std::stop_token stop,
                             const DerivedPasswords& derived) {
  const bool has_login = !server.user.empty() || !server.password.empty();
  const bool may_derive =
      !has_login && !(derived.from_secret.empty() && derived.from_user_secret.empty());
  DirectoryServer first = server;
  if (may_derive) first.database = 0;  // It cannot be selected before the login.
  NPUKIT_TRY(start(first, std::move(stop)));
  Status status = run({}, deadline);
  if (status && may_derive) {
    server_.database = server.database;
    NPUKIT_TRY(log_in_if_asked(derived, deadline));
    begin_login();
    status = run({}, deadline);
  }
  if (!status) close();
  return status;
}

void RedisConnection::begin_login() {
  login_.clear();
  if (!server_.user.empty()) {
    login_.add({"AUTH", server_.user, server_.password});
  } else if (!server_.password.empty()) {
    login_.add({"AUTH", server_.password});
  }
  if (server_.database != 0) login_.add({"SELECT", std::to_string(server_.database)});
  phase_ = Phase::Login;
  begin(login_);
}

Status RedisConnection::log_in_if_asked(const DerivedPasswords& derived, Deadline deadline) {
  const auto was_refused = [this] { return reply(0)[0].kind == ValueKind::Refusal; };
  NPUKIT_TRY(run({{"TIME"}}, deadline, Refusals::AreReplies));
  if (was_refused() && !reply(0)[0].text.starts_with("NOAUTH")) return refused(reply(0)[0].text);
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
    NPUKIT_TRY(run({{"AUTH", password}}, deadline, Refusals::AreReplies));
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

Result<bool> RedisConnection::finish_connecting() {
  awaited_ = POLLOUT;
  pollfd watched{.fd = socket_.get(), .events = POLLOUT};
  if (poll(&watched, 1, 0) <= 0) return false;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return broken(error);
  return true;
}

Result<bool> RedisConnection::shake_hands() {
  const DirectoryTls& tls = server_.tls;
  if (!tls.is_on) return true;
  if (!tls_) {
    auto session = load_tls(server_.tls).and_then([&] {
      return transport::TlsSession::start(tls.context, socket_.get(), transport::Role::Peer);
    });
    if (!session) return failed(Fault::Certificate, "needs TLS: " + session.error().message);
    tls_ = std::move(*session);
    for (const std::string& name : {tls.name, tls.announced_name}) {
      if (!name.empty() && net::Endpoint::of(name, "1").addresses.empty()) tls_->ask_for(name);
    }
  }
  NPUKIT_ASSIGN(
      const std::size_t done,
      moved(tls_->shake_hands().map([](bool is_done) -> std::size_t { return is_done ? 1 : 0; })));
  if (done == 0) return false;
  if (tls_->is_certified_as(tls.name) || tls_->is_certified_as(tls.announced_name)) return true;
  return failed(Fault::Certificate,
                fmt::format("has a TLS certificate that is not for '{}'", tls.name));
}

Result<std::size_t> RedisConnection::moved(ssize_t count, short event) {
  awaited_ = event;
  if (count == 0) return failed(Fault::HungUp, "closed the connection");
  if (count < 0 && errno != EAGAIN && errno != EINTR) return broken(errno);
  return static_cast<std::size_t>(std::max<ssize_t>(count, 0));
}

Result<std::size_t> RedisConnection::moved(const Result<std::size_t>& by_tls) {
  awaited_ = tls_->awaited();
  if (by_tls) return by_tls;
  const std::string& reason = by_tls.error().message;
  const auto says = [&](std::string_view words) { return reason.find(words) != std::string::npos; };
  const bool has_hung_up = by_tls.error().code == ErrorCode::Closed;
  // In TLS 1.3 a server judges the client after the handshake, and a reset can overtake its alert.
  if (has_hung_up ? phase_ != Phase::Handshake && !has_answered_
                  : says(" alert ") && (says("certificate") || says("unknown ca"))) {
    return failed(Fault::Certificate, "wants a client certificate that it trusts: " + reason);
  }
  return failed(has_hung_up ? Fault::HungUp : Fault::Certificate, "cannot be used: " + reason);
}

Result<bool> RedisConnection::send() {
  while (!unsent_.empty()) {
    NPUKIT_ASSIGN(
        const std::size_t sent,
        tls_ ? moved(tls_->write(unsent_.data(), unsent_.size()))
             : moved(::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL), POLLOUT));
    if (sent == 0) return false;
    unsent_.remove_prefix(sent);
  }
  awaited_ = POLLIN;
  return true;
}

Result<bool> RedisConnection::receive(Deadline deadline) {
  // Replies that have arrived still count after the deadline, but an endless stream does not.
  constexpr std::size_t kLateBytes = 1 << 20;
  Parser& parser = *parser_;
  for (const std::size_t before = reply_bytes_; parser.ends.size() < replies_due_;) {
    if (reply_bytes_ > max_reply_bytes_) {
      return failed(Fault::Foreign,
                    fmt::format("sent a reply of more than {} bytes", max_reply_bytes_));
    }
    if (reply_bytes_ > before + kLateBytes && Clock::now() > deadline) return silent();
    auto& input = parser.input;
    NPUKIT_ASSIGN(const std::size_t size,
                  tls_ ? moved(tls_->read(input.data(), input.size()))
                       : moved(recv(socket_.get(), input.data(), input.size(), 0), POLLIN));
    if (size == 0) return false;
    reply_bytes_ += size;
    has_answered_ = true;
    redisReaderFeed(parser.reader.get(), input.data(), size);
    while (parser.ends.size() < replies_due_) {
      void* whole = nullptr;
      if (redisReaderGetReply(parser.reader.get(), &whole) != REDIS_OK) return foreign();
      if (whole == nullptr) break;
      if (whole != &parser) return foreign();  // We never ask for RESP3 types.
      parser.ends.push_back(parser.values.size());
    }
  }
  if (parser.reader->pos != parser.reader->len) return foreign();
  return true;
}

void RedisConnection::begin(const Commands& commands) {
  parser_->values.clear();
  parser_->ends.clear();
  parser_->text.clear();
  unsent_ = commands.bytes();
  replies_due_ = commands.count();
  reply_bytes_ = 0;
  max_reply_bytes_ = kReplyBytes + kReplyBytesPerByte * unsent_.size();
}

Result<bool> RedisConnection::transfer(Deadline deadline, Refusals refusals) {
  if (!unsent_.empty()) return send().map([](bool) { return false; });
  Result<bool> received = receive(deadline);
  if (received && !*received) return false;
  parser_->point_at_text();
  // A server may refuse and hang up, and then the refusal says more.
  if (received && refusals == Refusals::AreReplies) return true;
  const auto refusal = std::ranges::find(parser_->values, ValueKind::Refusal, &Value::kind);
  if (refusal != parser_->values.end()) return refused(refusal->text);
  return received;
}

Result<bool> RedisConnection::advance(const Commands& commands, Deadline deadline,
                                      Refusals refusals) {
  if (!is_open()) return broken(ENOTCONN);
  if (phase_ == Phase::Connecting) {
    if (auto done = finish_connecting(); !done.value_or(false)) return done;
    phase_ = Phase::Handshake;
  }
  if (phase_ == Phase::Handshake) {
    if (auto done = shake_hands(); !done.value_or(false)) return done;
    begin_login();
  }
  if (phase_ == Phase::Login) {
    if (auto done = transfer(deadline, Refusals::Fail); !done.value_or(false)) return done;
    phase_ = Phase::Ready;
    begin(commands);
  }
  return transfer(deadline, refusals);
}

void RedisConnection::run_all(std::span<const Exchange> exchanges, Deadline deadline,
                              Refusals refusals) {
  if (exchanges.empty()) return;
  std::vector<pollfd> waiting(exchanges.size(), {.fd = -1, .revents = POLLOUT});
  for (const Exchange& exchange : exchanges) {
    RedisConnection& connection = *exchange.connection;
    connection.fault_ = Fault::None;
    if (connection.phase_ == Phase::Ready) connection.begin(*exchange.commands);
  }
  const auto timeouts = net::Timeouts::until(deadline, exchanges.front().connection->stop_);
  for (bool is_last = false;;) {
    for (std::size_t i = 0; i < exchanges.size(); ++i) {
      if (waiting[i].revents == 0) continue;
      const auto& [connection, commands, outcome] = exchanges[i];
      const Result<bool> done = connection->advance(*commands, deadline, refusals);
      *outcome = done.map([](bool) {});
      waiting[i] = {done.value_or(true) ? -1 : connection->socket_.get(), connection->awaited_};
    }
    if (std::ranges::max(waiting, {}, &pollfd::fd).fd < 0) return;
    if (is_last) break;
    is_last = timeouts.is_over();
    if (!net::wait_for(waiting, timeouts)) break;
  }
  for (std::size_t i = 0; i < exchanges.size(); ++i) {
    if (waiting[i].fd >= 0) *exchanges[i].outcome = exchanges[i].connection->silent();
  }
}

Status RedisConnection::run(const Commands& commands, Deadline deadline, Refusals refusals) {
  Status outcome;
  const Exchange exchange{this, &commands, &outcome};
  run_all({&exchange, 1}, deadline, refusals);
  return outcome;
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
  const Fault fault = text.starts_with("NOAUTH") ? Fault::NeedsLogin
                      : text.starts_with("OOM")  ? Fault::Full
                                                 : Fault::Refusal;
  if (const std::string_view meaning = meaning_of(text); !meaning.empty()) {
    return failed(fault, meaning);
  }
  // A refusal can quote the command, and so the password.
  if (phase_ == Phase::Login) return failed(fault, "refused the login or the database's number");
  std::string shown(text.substr(0, 160));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return failed(fault, "refused a command: " + shown);
}

Failure RedisConnection::silent() {
  return failed(Fault::Silence, phase_ == Phase::Handshake
                                    ? "did not answer in time during the TLS handshake"
                                    : "did not answer in time");
}

Failure RedisConnection::broken(int error_number) {
  if (error_number == ECONNRESET || error_number == EPIPE) {
    return failed(Fault::HungUp, "closed the connection");
  }
  return failed(Fault::Network,
                "cannot be reached: " + std::generic_category().message(error_number));
}

Failure RedisConnection::failed(Fault fault, std::string_view what) {
  if (fault != Fault::Silence || phase_ == Phase::Ready || Clock::now() >= ready_by_) {
    // Commands that are still in the kernel must not arrive after those of a later connection.
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close();
  }
  fault_ = fault;
  return fail(ErrorCode::Unreachable, "the directory at {} {}", endpoint_of(server_), what);
}

}  // namespace npukit::store::directory
