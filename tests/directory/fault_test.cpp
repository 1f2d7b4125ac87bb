// Servers that die, freeze, forget, refuse, or are something else.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/environment.h"
#include "base/errors.h"
#include "directory/server.h"
#include "support/process.h"
#include "support/results.h"

// Stands in for a name server that knows nothing of one name, and never answers for another.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                           addrinfo** found) {
  const std::string_view name = host;
  if (name == "slow.invalid" && (hints->ai_flags & AI_NUMERICHOST) == 0) sleep(3600);
  if (name.ends_with(".invalid")) return EAI_NONAME;
  const auto real = reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"));
  return real(host, service, hints, found);
}

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;

bool lists(const Server& server, std::uint64_t count) {
  const auto client = server.client();
  return comes_true([&] { return count_listed(*client, 0, count) == count; });
}

TEST(Outage, AnEmptyServerGetsKeysAndRanksBack) {
  Server server;
  const Host a(server.url(), 1, {.last_rank = 4});
  const Host b(server.url(), 2, {.last_rank = 2});
  a.put(0, 3000);
  ASSERT_TRUE(a.sees(1) && a.registrar->flush(soon()));
  const auto client = server.client();
  ASSERT_EQ(count_listed(*client, 0, 3000), 3000U);

  server.kill();
  EXPECT_THAT(a.loss(), HasSubstr(std::to_string(server.port())));
  b.put(3000, 10);
  a.remove(2990, 10);
  b.put(2990, 5);
  EXPECT_FALSE(a.registrar->flush(store::Deadline::max()));
  EXPECT_TRUE(failed_with(a.registrar->log({}, soon()), ErrorCode::Unreachable, "refused"));
  server.start();
  EXPECT_TRUE(succeeded(client->hosts(soon())));  // Its connection is from before.
  EXPECT_TRUE(comes_true([&] { return count_listed(*client, 0, 3010) == 3005; }));
  ASSERT_TRUE(a.sees(1));
  EXPECT_EQ(a.heard().view->rank, 4U);
  EXPECT_EQ(a.heard().losses.size(), 1U);
  EXPECT_TRUE(a.heard().removals.empty() && b.heard().removals.empty());

  server.ask({"FLUSHALL"});
  EXPECT_TRUE(lists(server, 2995));
}

TEST(Outage, AnOldDumpStillHasTheLeaseButNotTheLastKeys) {
  Server server;
  const Host host(server.url(), 1);
  host.put(0, 20);
  ASSERT_TRUE(host.sees(0) && host.registrar->flush(soon()));
  server.ask({"SAVE"});
  host.put(20, 10);
  host.remove(0, 5);
  ASSERT_TRUE(host.registrar->flush(soon()));
  server.kill();
  server.start();
  const auto client = server.client();
  EXPECT_TRUE(comes_true([&] { return count_listed(*client, 5, 25) == 25; }));
  EXPECT_EQ(count_listed(*client, 0, 5), 0U);
}

TEST(Outage, AFrozenServerHoldsNobodyUp) {
  const Server server;
  Host host(server.url(), 1);
  Host leaver(server.url(), 2);
  ASSERT_TRUE(host.sees(1));
  const auto client = server.client();
  server.signal(SIGSTOP);
  host.put(0, 10);
  EXPECT_FALSE(host.registrar->flush(in(20ms)));
  EXPECT_TRUE(failed_with(client->find(keys(0, 9), in(20ms)), ErrorCode::Unreachable, "in time"));
  EXPECT_TRUE(failed_with(client->hosts(in(20ms)), ErrorCode::Unreachable, "in time"));
  EXPECT_TRUE(failed_with(host.registrar->refresh(in(20ms)), ErrorCode::Unreachable, "in time"));
  EXPECT_FALSE(host.registrar->log({}, in(20ms)));
  leaver.registrar.reset();
  EXPECT_THAT(host.loss(), HasSubstr("did not answer"));
  server.signal(SIGCONT);
  EXPECT_TRUE(comes_true([&] { return count_listed(*client, 0, 10) == 10; }));
}

TEST(Outage, ADroppedConnectionCostsNoRepublication) {
  const Server server;
  const Host host(server.url(), 1);
  host.put(0, 5);
  ASSERT_TRUE(lists(server, 5) && host.registrar->flush(soon()));
  server.ask({"CLIENT", "KILL", "USER", "default"});
  EXPECT_THAT(host.loss(), HasSubstr("closed the connection"));
  host.put(5, 5);
  EXPECT_TRUE(lists(server, 10));
  EXPECT_EQ(host.registrar->stats().republications, 0U);
}

TEST(Outage, ARefusalIsNamedAndOutlived) {
  const Port nobody;
  const std::vector<std::tuple<Words, std::string, Words>> cases = {
      {{"REPLICAOF", "127.0.0.1", std::to_string(nobody.number)},
       "read-only replica",
       {"REPLICAOF", "NO", "ONE"}},
      {{"ACL", "SETUSER", "default", "-hset"}, "NOPERM", {"ACL", "SETUSER", "default", "+hset"}},
  };
  for (const auto& [fault, cause, cure] : cases) {
    const Server server;
    const Host host(server.url(), 1);
    ASSERT_TRUE(host.sees(0));
    server.ask(fault);
    host.put(0, 5);
    EXPECT_FALSE(host.registrar->flush(soon()));
    EXPECT_THAT(host.loss(), HasSubstr(cause));
    EXPECT_TRUE(failed_with(host.registrar->refresh(soon()), ErrorCode::Unreachable, cause));
    server.ask(cure);
    EXPECT_TRUE(lists(server, 5));
    EXPECT_EQ(host.heard().losses.size(), 1U);
  }
}

std::uint64_t number_of(const Server& server, const std::string& field) {
  return std::stoull(server.info(field));
}

TEST(FullServer, KeepsRoomForLeasesAndTakesTheRestOnceItHasRoom) {
  const Server server;
  Host host(server.url(), 1);
  ASSERT_TRUE(host.sees(0));
  const std::uint64_t limit = number_of(server, "used_memory") + (8 << 20);
  server.ask({"CONFIG", "SET", "maxmemory", std::to_string(limit)});
  constexpr std::uint64_t kKeys = 100000;
  host.put(0, kKeys);
  ASSERT_TRUE(comes_true([&] { return host.registrar->flush(soon()); }));
  EXPECT_GT(host.registrar->stats().pending_changes, 0U);
  host.log_removal(kKeys);
  EXPECT_EQ(server.info("errorstat_OOM"), "");

  host.remove(0, kKeys - 1000);
  const auto client = server.client();
  EXPECT_TRUE(comes_true([&] { return count_listed(*client, kKeys - 1000, 1000) == 1000; }));
  EXPECT_TRUE(comes_true([&] { return std::stoi(server.ask({"DBSIZE"})[0]) < 1010; }));
}

TEST(FullServer, IsNamedAndMakesRoomByItself) {
  const Server server;
  const Host host(server.url(), 1);
  const std::uint64_t empty = number_of(server, "used_memory");
  host.put(0, 60000);
  ASSERT_TRUE(lists(server, 60000));
  server.ask({"CONFIG", "SET", "maxmemory", std::to_string(empty + (4 << 20))});
  EXPECT_THAT(host.loss(), HasSubstr("maxmemory"));
  host.remove(100, 60000);
  EXPECT_TRUE(comes_true([&] { return host.heard().view.has_value(); }));
  EXPECT_TRUE(lists(server, 100));
}

TEST(Login, TakesPasswordsUsersAndDatabases) {
  const Server server(
      {.settings = "user app on >p@ss " + Server::acl() + " -info", .login = ">secret"});
  EXPECT_TRUE(Host(server.url(":secret@"), 1).sees(0));
  const Host host(server.url("app:p%40ss@") + "/3", 1);
  host.put(0, 5);
  ASSERT_TRUE(host.sees(0) && host.registrar->flush(soon()));
  EXPECT_EQ(count_listed(*store::DirectoryClient::make(host.heard().view->server), 0, 5), 5U);
  EXPECT_NE(server.info("db3"), "");

  EXPECT_THAT(Host(server.url(), 2).loss(), HasSubstr("needs a password"));
  EXPECT_THAT(Host(server.url(":secret@") + "/99", 2).loss(), HasSubstr("database"));
  EXPECT_THAT(Host(server.url(":hunter2@"), 2).loss(),
              testing::AllOf(HasSubstr("WRONGPASS"), Not(HasSubstr("hunter2"))));
  const Server open;
  EXPECT_THAT(Host(open.url(":hunter2@"), 2).loss(), HasSubstr("has no password"));
}

TEST(Login, ResolvesANameForClients) {
  const Server server;
  const Host host(fmt::format("redis://localhost:{}", server.port()), 1);
  ASSERT_TRUE(host.sees(0));
  EXPECT_EQ(host.heard().view->server.host, "127.0.0.1");
  EXPECT_TRUE(failed_with(store::DirectoryClient::make({"localhost", server.port()})->hosts(soon()),
                          ErrorCode::Unreachable, "numeric"));
}

TEST(Login, ANameServerCannotHoldUpTheDestructor) {
  EXPECT_THAT(Host("redis://unknown.invalid", 1).loss(), HasSubstr("cannot resolve"));
  RUN_IN_CHILD({ EXPECT_THAT(Host("redis://slow.invalid", 1).loss(), HasSubstr("too long")); });
}

TEST(Login, ReachesIpv6) {
  const Server server({.settings = "bind 127.0.0.1 -::1"});
  if (!store::DirectoryClient::make({"::1", server.port()})->hosts(soon()))
    GTEST_SKIP() << "no IPv6";
  const Host host(fmt::format("redis://[::1]:{}", server.port()), 1);
  ASSERT_TRUE(host.sees(0));
  EXPECT_EQ(must(server.client()->hosts(soon()))[0].address, "::1:1");
}

// Gives the same answer to whatever it is sent.
class Impostor {
 public:
  explicit Impostor(const std::string& answer) {
    listen(port.socket.get(), 8);
    thread_ = std::jthread([this, answer] {
      while (const FileDescriptor client{accept(port.socket.get(), nullptr, nullptr)}) {
        std::array<char, 4096> request{};
        while (recv(client.get(), request.data(), request.size(), 0) > 0 && answer != "hang up") {
          send(client.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
        }
      }
    });
  }
  ~Impostor() { shutdown(port.socket.get(), SHUT_RDWR); }

  Port port;

 private:
  std::jthread thread_;
};

TEST(Impostors, AreNamed) {
  for (const auto& [answer, cause] : std::vector<std::pair<std::string, std::string>>{
           {"HTTP/1.1 400 Bad Request\r\n\r\n", "not a Redis or Valkey server"},
           {"+OK\r\n+OK\r\n+OK\r\n", "not a Redis or Valkey server"},
           {"hang up", "closed the connection"},
           {"-LOADING Redis is loading the dataset in memory\r\n", "still loading"},
           {"-ERR \x1b[2J\r\n", "refused a command: ERR ?[2J"},
       }) {
    const Impostor impostor(answer);
    EXPECT_TRUE(failed_with(
        store::DirectoryClient::make({"127.0.0.1", impostor.port.number})->find(keys(0, 1), soon()),
        ErrorCode::Unreachable, cause));
    if (answer.starts_with('-')) continue;  // A pipeline would wait for the other replies.
    const Host host(fmt::format("redis://127.0.0.1:{}", impostor.port.number), 1);
    EXPECT_THAT(host.loss(), HasSubstr(cause));
    EXPECT_EQ(host.heard().answers, 0);
  }
}

TEST(Impostors, GiveNoRecordsAndGetNoPasswordIntoAnError) {
  for (const char* answer :
       {"", "*1\r\n$-1\r\n", "*2\r\n*1\r\n:1\r\n:1\r\n", "*2000000000\r\n", "$2000000000\r\nx",
        ":1\r\n", "-ERR unknown command AUTH hunter2\r\n"}) {
    const Impostor impostor(answer);
    const auto found =
        store::DirectoryClient::make({"127.0.0.1", impostor.port.number, "", "hunter2"})
            ->find(keys(0, 2), in(50ms));
    ASSERT_TRUE(failed_with(found, ErrorCode::Unreachable)) << answer;
    EXPECT_THAT(found.error().message, Not(HasSubstr("hunter2")));
  }
}

Server::Options sentinel_of(const Server& master, const std::string& login = "nopass") {
  return {.settings = fmt::format("sentinel monitor main 127.0.0.1 {} 1\n"
                                  "sentinel auth-user main admin\nsentinel auth-pass main admin\n"
                                  "sentinel down-after-milliseconds main 1500\n"
                                  "sentinel failover-timeout main 3000",
                                  master.port()),
          .login = login,
          .sentinel = true};
}

TEST(Sentinel, NamesTheMasterWithOrWithoutAPasswordOfItsOwn) {
  const Server master({.login = ">secret"});
  const Port down;
  for (const auto& [login, query] : std::vector<std::pair<std::string, std::string>>{
           {"nopass", ""}, {">secret", ""}, {">own", "?sentinel_password=own"}}) {
    const Server sentinel(sentinel_of(master, login));
    const std::string url = fmt::format("redis+sentinel://:secret@127.0.0.1:{},127.0.0.1:{}",
                                        down.number, sentinel.port());
    const Host host(fmt::format("{}/main{}", url, query), 1);
    ASSERT_TRUE(host.sees(0)) << host.loss();
    EXPECT_EQ(host.heard().view->server.port, master.port());
    EXPECT_THAT(Host(fmt::format("{}/other{}", url, query), 2).loss(),
                HasSubstr("no master named 'other'"));
  }
}

class SlowFailover : public testing::TestWithParam<int> {};

// The signal is for the master. With SIGCONT it lives on, and is replaced by command.
TEST_P(SlowFailover, ListsEveryKeyOnTheNewMaster) {
  if (!environment_flag("NPUKIT_SLOW_TESTS")) GTEST_SKIP() << "set NPUKIT_SLOW_TESTS=1";
  const Server master({.settings = "repl-diskless-sync-delay 0"});
  const Server replica(
      {.settings = fmt::format("replicaof 127.0.0.1 {}\nmasteruser admin\nmasterauth admin",
                               master.port())});
  ASSERT_TRUE(comes_true([&] { return replica.info("master_link_status") == "up"; }));
  const Server sentinel(sentinel_of(master));
  const Host host(fmt::format("redis+sentinel://127.0.0.1:{}/main", sentinel.port()), 1);
  host.put(0, 100);
  ASSERT_TRUE(lists(replica, 100));
  ASSERT_TRUE(comes_true([&] {
    const Words known = sentinel.ask({"SENTINEL", "REPLICAS", "main"});
    return std::ranges::count(known, "ok") == 1;
  }));

  replica.ask({"CONFIG", "SET", "masterauth", "wrong"});  // So that it misses the last writes.
  master.ask({"CLIENT", "KILL", "TYPE", "replica"});
  host.put(100, 100);
  ASSERT_TRUE(host.registrar->flush(soon()));
  ASSERT_EQ(count_listed(*replica.client(), 100, 100), 0U);
  master.signal(GetParam());
  if (GetParam() == SIGCONT) sentinel.ask({"SENTINEL", "FAILOVER", "main"});
  // A sentinel that was stalled for 2 s does nothing for the next 30, which is no fault of ours.
  const auto has_failed_over = [&] {
    const Words named = sentinel.ask({"SENTINEL", "get-master-addr-by-name", "main"});
    return std::ranges::count(named, std::to_string(replica.port())) == 1;
  };
  const auto end = std::chrono::steady_clock::now() + 60s;
  while (!comes_true(has_failed_over)) ASSERT_LT(std::chrono::steady_clock::now(), end);
  EXPECT_TRUE(lists(replica, 200));
  ASSERT_TRUE(host.sees(0));
  EXPECT_EQ(host.heard().view->server.port, replica.port());
}

INSTANTIATE_TEST_SUITE_P(Sentinel, SlowFailover, testing::Values(SIGKILL, SIGSTOP, SIGCONT));

}  // namespace
}  // namespace npukit::test
