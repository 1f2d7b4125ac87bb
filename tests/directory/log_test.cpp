// The log of removals and the shared settings, on a server that trims, loses or restores them.
#include <gmock/gmock.h>

#include "directory/server.h"
#include "store/tiers/remote/directory/removal_log.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using store::Removal;
using store::WallTime;

// Returns the time up to which the host has been told to drop the key, or 0.
WallTime removed_until(const Host& host, std::uint64_t number) {
  WallTime time = 0;
  for (const Removal& removal : host.heard().removals) {
    if (removal.of == Removal::Of::Everything || removal.target == key(number)) {
      time = std::max(time, removal.time);
    }
  }
  return time;
}

bool catches_up(const Host& host) {
  return comes_true([&] { return host.registrar->refresh(soon()).has_value(); });
}

bool becomes_sure(const Host& host) {
  return catches_up(host) && comes_true([&] { return host.heard().sync.hidden_until == 0; });
}

class Log : public testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(a.sees(1) && b.sees(1) && catches_up(a) && catches_up(b)); }
  void TearDown() override { EXPECT_EQ(server.ask({"ACL", "LOG"}), Words()); }

  void restart_server() {
    server.kill();
    server.start();
  }

  Server server;
  Host a{server.url(), 1};
  Host b{server.url(), 2};
};

TEST_F(Log, AHostThatWasAwayAppliesOnlyWhatItMissed) {
  a.log_removal(1);
  ASSERT_TRUE(catches_up(b));
  const auto saved = b.stop();
  const WallTime time = a.log_removal(2);
  const Host back(server.url(), 2, saved);
  ASSERT_TRUE(back.sees(1));
  ASSERT_EQ(back.heard().removals.size(), 1U);
  EXPECT_GE(removed_until(back, 2), time);
  EXPECT_EQ(back.heard().sync.hidden_until, 0);
}

TEST_F(Log, AHostThatCannotApplyARemovalLosesItsLease) {
  b.refusing = true;
  const WallTime time = a.log_removal(1);
  EXPECT_TRUE(failed_with(b.registrar->refresh(soon()), ErrorCode::Busy, "not now"));
  const store::LogProgress progress = must(a.registrar->log({}, soon()));
  for (const auto& [other, position] : progress.others) EXPECT_LT(position, progress.position);
  ASSERT_TRUE(a.sees(0));
  EXPECT_LT(b.heard().sync.until, Clock::now());

  b.refusing = false;
  ASSERT_TRUE(a.sees(1));
  EXPECT_GE(removed_until(b, 1), time);
  EXPECT_TRUE(b.heard().losses.empty());
}

TEST_F(Log, ClocksMayBeHoursApart) {
  for (const auto ahead : {-5h, 7h}) {
    Host remover(server.url(), 3, {}, false, -ahead);
    Host holder(server.url(), 4, {}, false, ahead);
    ASSERT_TRUE(catches_up(remover) && catches_up(holder));
    const auto saved = holder.stop();
    const WallTime before = holder.now();
    remover.log_removal(1);
    std::this_thread::sleep_for(200ms);
    const WallTime later = holder.now();
    const Host back(server.url(), 4, saved, false, ahead);
    ASSERT_TRUE(catches_up(back));
    EXPECT_GE(removed_until(back, 1), before);
    EXPECT_LT(removed_until(back, 1), later);
  }
}

TEST_F(Log, AHostThatMissedMoreThanTheLogKeepsDropsItsOlderValues) {
  const auto saved = b.stop();
  const WallTime time = a.log_removal(1);
  a.stop();
  const auto filler = store::directory::encode_entry({{.nonce = 1, .time = a.now()}});
  const std::string limit = std::to_string(store::directory::kMaxLogEntries);
  const std::string script =
      "for i = 1, ARGV[1] do redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[1], '*', 'e', ARGV[2]) end";
  server.ask({"EVAL", script, "1", "npk2:{c}:removals", limit, filler});
  const Host back(server.url(), 2, saved);
  ASSERT_TRUE(becomes_sure(back));
  EXPECT_GE(removed_until(back, 1), time);

  const Host newcomer(server.url(), 3);
  ASSERT_TRUE(becomes_sure(newcomer));
  EXPECT_TRUE(newcomer.heard().removals.empty());
}

TEST_F(Log, ALostLogCostsNothingIfNothingWasMissed) {
  a.log_removal(1);
  ASSERT_TRUE(catches_up(b));
  const auto saved = b.stop();
  restart_server();
  const Host back(server.url(), 2, saved);
  ASSERT_TRUE(becomes_sure(a) && becomes_sure(back));
  EXPECT_EQ(a.heard().removals.size(), 1U);
  EXPECT_TRUE(back.heard().removals.empty());
}

TEST_F(Log, AHostHidesItsValuesUntilAWitnessTellsOfALostRemoval) {
  const auto holders = b.stop();
  const WallTime time = a.log_removal(1);
  const auto witnesses = a.stop();
  restart_server();
  Host holder(server.url(), 2, holders);
  holder.put(2, 1);
  ASSERT_TRUE(holder.sees(0) && holder.registrar->flush(soon()));
  EXPECT_GE(holder.heard().sync.hidden_until, time);
  EXPECT_EQ(count_listed(*server.client(), 2, 1), 0U);

  const WallTime later = holder.now();
  const Host witness(server.url(), 1, witnesses);
  ASSERT_TRUE(becomes_sure(holder) && becomes_sure(witness));
  EXPECT_GE(removed_until(holder, 1), time);
  EXPECT_LT(removed_until(holder, 1), later);
  EXPECT_TRUE(witness.heard().removals.empty());
}

TEST_F(Log, ANewcomerPassesOnWhatAWitnessToldIt) {
  const auto holders = b.stop();
  const WallTime time = a.log_removal(1);
  restart_server();
  const Host newcomer(server.url(), 3);
  ASSERT_TRUE(newcomer.sees(1) && catches_up(newcomer));
  a.stop();
  ASSERT_TRUE(newcomer.sees(0));
  restart_server();
  const Host holder(server.url(), 2, holders);
  ASSERT_TRUE(becomes_sure(holder));
  EXPECT_GE(removed_until(holder, 1), time);
}

TEST_F(Log, ALaterRemovalDoesNotCoverUpOneThatWasMissed) {
  const auto holders = b.stop();
  const WallTime time = a.log_removal(1);
  const auto witnesses = a.stop();
  restart_server();
  Host unsure(server.url(), 2, holders);
  ASSERT_TRUE(unsure.sees(0));
  unsure.log_removal(2);
  const auto still_unsure = unsure.stop();
  const Host witness(server.url(), 1, witnesses);
  ASSERT_TRUE(becomes_sure(witness));
  restart_server();
  const Host holder(server.url(), 2, still_unsure);
  ASSERT_TRUE(becomes_sure(holder));
  EXPECT_GE(removed_until(holder, 1), time);
}

TEST_F(Log, ARemovalThatTheNewLogHasCostsNoOtherValues) {
  auto first = a.stop();
  const auto second = b.stop();
  restart_server();
  // The first host comes back with a removal, and restarts while it is still unsure.
  for (int starts = 0; starts < 2; ++starts) {
    Host unsure(server.url(), 1, first);
    ASSERT_TRUE(unsure.sees(0));
    if (starts == 0) unsure.log_removal(1);
    first = unsure.stop();
  }
  const Host one(server.url(), 1, first);
  const Host other(server.url(), 2, second);
  ASSERT_TRUE(becomes_sure(one) && becomes_sure(other));
  EXPECT_GT(removed_until(other, 1), 0);
  EXPECT_EQ(removed_until(one, 2) + removed_until(other, 2), 0);
}

TEST_F(Log, AHostThatBecomesSureTestifiesToNoRemovalFromTheNewLog) {
  const auto first = a.stop();
  const auto second = b.stop();
  restart_server();
  Host remover(server.url(), 1, first);
  ASSERT_TRUE(remover.sees(0));
  remover.log_removal(1);
  const Host late(server.url(), 2, second);
  ASSERT_TRUE(becomes_sure(late) && becomes_sure(remover));
  for (const std::string& word : server.ask({"XRANGE", "npk2:{c}:removals", "-", "+"})) {
    EXPECT_EQ(store::directory::decode_entry(word).testimony.last_removal.nonce, 0U);
  }
}

TEST_F(Log, APositionInAnEarlierLogDoesNotCoverUpARemoval) {
  // The next entries follow this one, as if the server's clock were far ahead.
  server.ask({"XADD", "npk2:{c}:removals", "9000000000000-0", "e", ""});
  a.log_removal(1);
  ASSERT_TRUE(catches_up(b));
  restart_server();
  ASSERT_TRUE(becomes_sure(a) && becomes_sure(b));
  const auto saved = b.stop();
  const WallTime time = a.log_removal(2);
  restart_server();
  const Host back(server.url(), 2, saved);
  ASSERT_TRUE(becomes_sure(back));
  EXPECT_GE(removed_until(back, 2), time);
}

TEST_F(Log, ADumpThatLacksARemovalDoesNotBringItsValueBack) {
  const auto holders = b.stop();
  server.ask({"SAVE"});
  const WallTime time = a.log_removal(1);
  const auto witnesses = a.stop();
  restart_server();
  const Host holder(server.url(), 2, holders);
  ASSERT_TRUE(catches_up(holder));
  EXPECT_GE(holder.heard().sync.hidden_until, time);
  const Host witness(server.url(), 1, witnesses);
  ASSERT_TRUE(becomes_sure(holder) && becomes_sure(witness));
  EXPECT_GE(removed_until(holder, 1), time);
  EXPECT_EQ(removed_until(witness, 2), 0);
}

TEST_F(Log, AMasterThatWasAReplicaMeanwhileMayLackARemoval) {
  const auto holders = b.stop();
  const WallTime time = a.log_removal(1);
  const auto witnesses = a.stop();
  const Words log = server.ask({"XREVRANGE", "npk2:{c}:removals", "+", "-", "COUNT", "1"});
  server.ask({"XDEL", "npk2:{c}:removals", log.at(0)});
  const Port nobody;
  server.ask({"REPLICAOF", "127.0.0.1", std::to_string(nobody.number)});
  server.ask({"REPLICAOF", "NO", "ONE"});
  const Host holder(server.url(), 2, holders);
  ASSERT_TRUE(catches_up(holder));
  EXPECT_GE(holder.heard().sync.hidden_until, time);
  const Host witness(server.url(), 1, witnesses);
  ASSERT_TRUE(becomes_sure(holder) && becomes_sure(witness));
  EXPECT_GE(removed_until(holder, 1), time);
}

TEST_F(Log, AnOldDumpCostsNothingIfNothingWasMissed) {
  a.log_removal(1);
  server.ask({"SAVE"});
  a.log_removal(2);
  ASSERT_TRUE(catches_up(b));
  for (int restarts = 0; restarts < 2; ++restarts) {
    restart_server();
    ASSERT_TRUE(becomes_sure(a) && becomes_sure(b));
  }
  EXPECT_EQ(removed_until(a, 3) + removed_until(b, 3), 0);
}

TEST_F(Log, AHostFromAnotherClusterDropsItsOwnValuesAndNoOthers) {
  const Server other;
  Host stranger(other.url(), 3, {.cluster_name = "other"});
  ASSERT_TRUE(stranger.sees(0));
  const Removal all = Removal::of_everything(stranger.now());
  ASSERT_TRUE(succeeded(stranger.registrar->log({&all, 1}, soon())));
  const Host moved(server.url(), 3, stranger.stop());
  ASSERT_TRUE(moved.sees(2) && becomes_sure(moved) && catches_up(a));
  EXPECT_EQ(moved.heard().foreign_clusters, 1);
  EXPECT_EQ(a.heard().foreign_clusters, 0);
  EXPECT_TRUE(a.heard().removals.empty());
}

TEST_F(Log, TheDirectoryRefusesASecondGivenName) {
  const Host first(server.url(), 3, {.cluster_name = "red", .has_given_name = true});
  ASSERT_TRUE(first.sees(2));
  auto options = b.stop();
  options.cluster_name = "blue";
  options.has_given_name = true;
  const Host second(server.url(), 2, options);
  EXPECT_THAT(second.loss(), testing::HasSubstr("belongs to cluster 'red'"));
  EXPECT_EQ(second.heard().foreign_clusters, 0);
  EXPECT_EQ(must(server.client()->hosts(soon())).size(), 2U);
}

TEST_F(Log, SettingsAreMergedAndSurviveAnEmptyRestart) {
  const WallTime now = a.now();
  a.merge({"team", {100, now}, {5, now}});
  b.merge({"team", {200, now + 1}, {}});
  const auto learns = [](const Host& host) {
    return comes_true([&] {
      auto settings = host.heard().settings;
      return settings["team"].quota_bytes.value == 200 && settings["team"].ttl_ns.value == 5;
    });
  };
  ASSERT_TRUE(learns(a) && learns(b));
  b.stop();
  restart_server();
  EXPECT_TRUE(learns(Host(server.url(), 3)));
}

}  // namespace
}  // namespace npukit::test
