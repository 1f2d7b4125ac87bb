#include "store/directory/locator.h"

#include <netdb.h>

#include "base/text.h"
#include "base/thread.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

constexpr auto kSentinelPatience = 300ms;
constexpr auto kQuestionInterval = 1s;

Result<std::vector<std::string>> look_up(const std::string& host, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return fail(ErrorCode::Unreachable, "cannot resolve the directory's host '{}': {}", host,
                gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<std::string> addresses;
  for (; found != nullptr; found = found->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    addresses.emplace_back(text.data());
  }
  return addresses;
}

}  // namespace

Locator::Locator(DirectoryAddress address, std::stop_token stop)
    : address_(std::move(address)), stop_(std::move(stop)) {}

Locator::Addresses Locator::resolve(const std::string& host, Deadline deadline) {
  if (auto numeric = look_up(host, AI_NUMERICHOST)) return numeric;
  // getaddrinfo cannot be interrupted, so it gets a thread that nobody joins. A slow answer is
  // picked up by a later attempt.
  std::future<Addresses>& answer = look_ups_[host];
  if (!answer.valid()) {
    std::promise<Addresses> promise;
    auto future = promise.get_future();
    try {
      start_thread("npukit-resolve", [host, promise = std::move(promise)](const auto&) mutable {
        promise.set_value(look_up(host, 0));
      }).detach();
    } catch (const std::system_error& error) {
      return fail_errno(error.code().value(), "start a thread to resolve the directory's host");
    }
    answer = std::move(future);
  }
  while (answer.wait_for(20ms) != std::future_status::ready) {
    if (stop_.stop_requested() || Clock::now() > deadline) {
      return fail(ErrorCode::Unreachable, "resolving the directory's host '{}' takes too long",
                  host);
    }
  }
  return answer.get();
}

Status Locator::open(Connection& connection, DirectoryServer server, Clock::duration patience) {
  NPUKIT_ASSIGN(const auto addresses, resolve(server.host, Clock::now() + patience));
  Status status;
  for (const std::string& address : addresses) {
    server.host = address;
    status = connection.open(server, Clock::now() + patience, stop_);
    // What a server said matters more than that another address has none.
    if (status || connection.fault() == Connection::Fault::Refusal) break;
  }
  return status;
}

Result<DirectoryServer> Locator::ask_sentinel() {
  DirectoryServer& sentinel = address_.sentinels[current_];
  const auto ask = [&](const DirectoryServer& login) -> Status {
    if (!sentinel_.is_usable()) NPUKIT_TRY(open(sentinel_, login, kSentinelPatience));
    return sentinel_.run({{"SENTINEL", "get-master-addr-by-name", address_.master}},
                         Clock::now() + kSentinelPatience);
  };
  Status asked = ask(sentinel);
  if (!asked && sentinel_.fault() == Connection::Fault::NeedsLogin) {
    asked = ask({sentinel.host, sentinel.port, address_.server.user, address_.server.password});
  }
  NPUKIT_TRY(asked);
  if (sentinel_.reply(0)[0].kind == Value::Kind::Nil) {
    return fail(ErrorCode::Unreachable, "the sentinel at {} knows no master named '{}'",
                sentinel.endpoint(), address_.master);
  }
  NPUKIT_ASSIGN(const auto answer, sentinel_.items(0, 2));
  DirectoryServer master = address_.server;
  master.host = answer[0].text;
  master.port = parse_integer<std::uint16_t>(answer[1].text).value_or(0);
  if (master.port == 0) return sentinel_.foreign();
  return master;
}

Result<DirectoryServer> Locator::ask_sentinels() {
  std::string problems;
  for (std::size_t left = address_.sentinels.size(); left > 0; --left) {
    auto master = ask_sentinel();
    if (master) return master;
    problems += problems.empty() ? "" : "; ";
    problems += master.error().message;
    doubt_sentinel();
  }
  return fail(ErrorCode::Unreachable, "no sentinel named the master: {}", problems);
}

void Locator::doubt_sentinel() {
  if (address_.sentinels.size() < 2) return;
  sentinel_.close();
  current_ = (current_ + 1) % address_.sentinels.size();
}

Status Locator::connect(Connection& connection) {
  if (address_.sentinels.empty()) return open(connection, address_.server, kPatience);
  NPUKIT_ASSIGN(master_, ask_sentinels());
  next_question_ = Clock::now() + kQuestionInterval;
  return open(connection, master_, kPatience);
}

bool Locator::master_has_moved() {
  if (address_.sentinels.empty() || Clock::now() < next_question_) return false;
  const auto master = ask_sentinel();
  next_question_ = Clock::now() + kQuestionInterval;
  if (!master) doubt_sentinel();
  return master && *master != master_;
}

}  // namespace npukit::store::directory
