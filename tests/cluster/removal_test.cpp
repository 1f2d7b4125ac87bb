// Checks the rules for removals in docs/directory-format.md against a model, under random faults.
// Meanwhile hot copies, drains and warm-ups take values from host to host.
// NPUKIT_MODEL_SEEDS=N runs that many seeds, on one server and on shards. A seed fixes the calls,
// but not the threads' order.
#include <gtest/gtest.h>

#include <bitset>
#include <random>
#include <ranges>

#include "base/environment.h"
#include "base/text.h"
#include "cluster/simulated_cluster.h"
#include "npukit/group.h"
#include "store/access.h"
#include "store/cache/draining.h"
#include "store/tiers/pool/reading.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using Hosts = std::bitset<kHosts>;

constexpr std::size_t kKeys = 16;
constexpr int kEpisodes = 6;
constexpr std::size_t kShards = 3;

using ShardFaults = std::array<Link, kShards>;

struct Key {
  std::size_t space = 0;
  std::string name;

  bool operator==(const Key&) const = default;
};

struct Removed {
  Hosts missed_by;
  Hosts unaware;    // They may not have counted the remover as a peer.
  Hosts running;    // Their agents ran until the log and the witnesses were gone.
  Hosts witnesses;  // They applied it, and have not been away since.
  int lost_logs = 0;
};

// Each put has its own bytes, which are its index in the model.
struct Value {
  Key key;
  std::size_t host = 0;
  bool must_stay = false;
  bool may_have_copies = false;
  bool may_be_stored = true;
  bool is_in_memory = true;
  bool is_on_disk = false;
  std::optional<Removed> removed;
};

// An episode has some faults, with calls between them. Then all is mended, and every key is read.
class Removals : public testing::TestWithParam<std::tuple<std::size_t, int>> {
 protected:
  static bool is_sharded() { return std::get<0>(GetParam()) > 1; }

  void episode() {
    for (std::size_t left = 2 + below(5); left > 0; --left) {
      make_calls(6);
      if (below(4) == 0) drain([] {});
      if (is_sharded()) disturb_shards();
      if (!is_sharded() || below(3) != 0) cause_or_mend_a_fault();
      cluster_.pass(std::array{0ms, 0ms, 300ms, 1500ms, 3500ms}[below(5)]);
      make_calls(6);
      // A removed value is most likely to show right now.
      if (below(3) != 0) below(3) == 0 ? drain([this] { remove(); }) : remove();
      read_removed_values();
    }
    if (below(3) == 0) lose_power();
    mend_all();
  }

  void mend_all() {
    note("all is mended");
    for (std::size_t shard = 0; shard < kShards; ++shard) forget_faults_of(shard);
    set_directory(Link::Up);
    for (std::size_t host = 0; host < kHosts; ++host) mend(host);
    apply_faults();
    cluster_.pass(500ms);
    if (!cluster_.comes_true([&] { return cluster_.has_joined(); })) fail("a host stays out");
    cluster_.pass(1s);
    disturbed_ = {};
    hosts_ = {};
    for (Value& value : values_) {
      if (value.removed && value.removed->lost_logs > 1 && may_be_ignored(*value.removed)) {
        value.removed.reset();
      }
      if (value.removed) value.removed->missed_by = {};
    }
    for (std::size_t number = 0; number < kKeys; ++number) {
      const Key key = key_of(number);
      const bool must_stay = std::ranges::any_of(
          values_, [&](const Value& value) { return value.key == key && value.must_stay; });
      for (std::size_t host = 0; host < kHosts; ++host) {
        if (!cluster_.comes_true([&] { return get(host, key) || !must_stay; })) {
          fail(fmt::format("host {} finds no {}", host, key.name));
        }
      }
      counts_["kept"] += must_stay ? 1 : 0;
    }
    if (below(2) == 0) drain([] {});
    for (int i = 0; i < 12; ++i) put();
    for (int i = 0; i < 6; ++i) evict();
  }

  std::map<std::string, int> counts_;

 private:
  struct HostState {
    Link link = Link::Up;
    ShardFaults shards{};
    bool is_stopped = false;
    bool has_new_pool = false;     // It knows of no cluster and no disk until its agent starts.
    Hosts forgotten;               // It may have seen these leave, and so not count them as peers.
    std::size_t missed_until = 0;  // A lost log may cost it the values before this one.
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }
  // The first half of the keys are in groups of two.
  static Key key_of(std::size_t number) {
    const std::size_t space = number % kSpaces.size();
    if (number >= kKeys / 2) return {space, fmt::format("k{}", number)};
    const std::size_t place = number / kSpaces.size();
    return {space, must(group_keys(fmt::format("g{}-{}", space, place / 2), 2))[place % 2]};
  }
  void note(const std::string& step) {
    story_ += fmt::format("{:7} {}\n", (Clock::now() - start_) / 1ms, step);
  }
  [[noreturn]] void fail(const std::string& fault) {
    throw std::runtime_error(fmt::format("{}, after:\n{}", fault, story_));
  }
  bool is_in_memory(std::size_t host, const Key& key) {
    return std::ranges::count(must(cluster_.client(host, key.space).keys()), key.name) != 0;
  }

  bool has_in_memory(std::size_t host, const Key& key, std::size_t value) {
    store::Cache& cache = *must(store::Access::cache(cluster_.client(host, key.space)));
    std::string bytes(100, ' ');
    const Piece piece{bytes.data(), bytes.size()};
    return store::read_directly(cache.pool, cache.space, {key.name, {&piece, 1}}) &&
           std::stoul(bytes) == value;
  }

  void make_calls(int count) {
    for (; count > 0; --count) {
      const std::size_t choice = below(10);
      if (choice < 3) {
        put();
      } else if (choice < 5) {
        evict();
      } else {
        const std::size_t host = below(kHosts);
        const Key key = key_of(below(kKeys));
        for (unsigned reads = choice == 5 ? kHotReads : 1; reads > 0; --reads) get(host, key);
      }
    }
  }

  // A copy of a later put takes the place of an earlier one, and may be lost more easily.
  void expect_copies(const std::optional<Key>& key = {}) {
    std::set<std::string> put_later;
    for (Value& value : values_ | std::views::reverse) {
      if (value.key != key.value_or(value.key)) continue;
      value.may_have_copies = true;
      if (put_later.contains(value.key.name)) value.must_stay = false;
      if (value.may_be_stored) put_later.insert(value.key.name);
    }
  }

  template <typename Meanwhile>
  void drain(Meanwhile meanwhile) {
    const std::size_t host = below(kHosts);
    note(fmt::format("host {} is drained", host));
    expect_copies();
    store::Cache& cache = *must(store::Access::cache(cluster_.whole(host)));
    auto report = std::async(std::launch::async, [&] { return store::drain_host(cache, 1min); });
    meanwhile();
    if (const auto ended = cluster_.run([&] { return report.get(); })) {
      counts_["drained"] += static_cast<int>(ended->handed_over.values);
    }
  }

  void put() {
    const std::size_t host = below(kHosts);
    const Key key = key_of(below(kKeys));
    const bool has_two_copies = below(6) == 0;
    // A put of a key that memory has does nothing, and one that the disk has replaces that value.
    const bool was_absent = !is_in_memory(host, key);
    for (Value& old : values_) {
      if (old.key == key && (has_two_copies || (was_absent && old.host == host)))
        old.must_stay = false;
    }
    const std::string bytes = fmt::format("{:0100}", values_.size());
    const ConstPiece piece{bytes.data(), bytes.size()};
    const PutItem item{key.name, {&piece, 1}};
    // On a host that is cut off, a put replaces the value.
    int times_cut_off = 0;
    const Status status = cluster_.run([&] {
      Store& client = cluster_.client(host, key.space);
      const store::Cache& cache = *must(store::Access::cache(client));
      times_cut_off += cache.is_cut_off() ? 1 : 0;
      Status put = client.put_batch_to({&item, 1}, {.replicas = has_two_copies ? 2U : 1U}).front();
      times_cut_off += cache.is_cut_off() ? 1 : 0;
      return put;
    });
    for (Value& old : values_) {
      if (old.key == key && old.host == host && times_cut_off != 0) old.must_stay = false;
    }
    // A copy can arrive just before the put.
    const bool is_new = was_absent && has_in_memory(host, key, values_.size());
    note(fmt::format("host {} puts {} = {}{}{}", host, key.name, values_.size(),
                     is_new ? "" : " again", has_two_copies ? " twice" : ""));
    if (!status && !has_two_copies) fail(status.error().message);
    // The copies of an earlier value follow this put.
    const bool is_followed = std::ranges::any_of(
        values_, [&](const Value& old) { return old.key == key && old.may_have_copies; });
    values_.push_back({key, host, (is_new || times_cut_off == 2) && !has_two_copies,
                       has_two_copies || is_followed,
                       was_absent || has_two_copies || times_cut_off != 0});
    if (is_followed) expect_copies(key);
  }

  void evict() {
    if (values_.empty()) return;
    const std::size_t index = values_.size() - 1 - below(std::min(values_.size(), kKeys));
    Value& value = values_[index];
    const std::string_view name = value.key.name;
    const Status status = cluster_.run(
        [&] { return cluster_.client(value.host, value.key.space).evict({&name, 1}).front(); });
    note(fmt::format("host {} evicts {}: {}", value.host, name, status.has_value()));
    if (status && !is_in_memory(value.host, value.key)) value.is_on_disk = true;
    for (Value& other : values_) {
      if (other.key == value.key) other.is_in_memory = false;
    }
  }

  void remove() {
    // Most are made where they can succeed.
    std::size_t host = below(kHosts);
    for (int tries = 0; tries < 2 && away_[host]; ++tries) host = (host + 1) % kHosts;
    if (const std::size_t any = below(5 * kHosts); any < kHosts) host = any;
    const std::size_t choice = below(8);
    const bool is_of_all = choice == 0;
    const bool is_of_space = choice == 1;
    const std::size_t space = below(kSpaces.size());
    std::set<std::string> names;
    for (int i = 0; i < 3; ++i) {
      names.insert(key_of(below(kKeys / kSpaces.size()) * kSpaces.size() + space).name);
    }
    const std::vector<std::string_view> keys(names.begin(), names.end());
    const auto call = [&] {
      if (is_of_all) return cluster_.whole(host).clear().has_value();
      if (is_of_space) return cluster_.client(host, space).clear().has_value();
      return std::ranges::all_of(cluster_.client(host, space).remove_batch(keys),
                                 [](const Status& status) {
                                   return status || status.error().code == ErrorCode::NotFound;
                                 });
    };
    bool has_returned = false;
    const auto run = [&] { has_returned = cluster_.run(call); };
    const bool loses_the_log = below(8) == 0;
    const Loss loss = is_sharded() && below(2) == 0 ? Loss::Failover : Loss::Restart;
    loses_the_log ? cluster_.directory().suffer_during(loss, below(32), run) : run();
    std::string what = is_of_all ? " all" : fmt::format(" in {}", kSpaces[space]);
    for (const std::string& name : names) what += is_of_all || is_of_space ? "" : " " + name;
    note(fmt::format("host {} removes{}: {}", host, what, has_returned));

    const bool is_local = hosts_[host].has_new_pool;
    ++counts_[!has_returned ? "raised"
              : is_local    ? "local removals"
              : away_.any() ? "removals past a host"
                            : "removals"];
    const Hosts missed_by = is_local ? Hosts() : Hosts(disturbed_).reset(host);
    Removed removed{.missed_by = missed_by, .witnesses = ~missed_by};
    for (std::size_t other = 0; other < kHosts && !is_local; ++other) {
      removed.unaware[other] = hosts_[other].forgotten[host];
      removed.running[other] = !hosts_[other].is_stopped;
      // One that raised can reach the log at any time.
      const std::size_t until = !has_returned ? SIZE_MAX : disturbed_[other] ? values_.size() : 0;
      hosts_[other].missed_until = std::max(hosts_[other].missed_until, until);
    }
    for (Value& value : values_) {
      const bool is_named = is_of_space || names.contains(value.key.name);
      if (!is_of_all && (value.key.space != space || !is_named)) continue;
      if (is_local && value.host != host) continue;
      value.must_stay = false;
      if (is_local && value.may_have_copies) continue;
      if (has_returned && !value.removed) value.removed = removed;
    }
    if (loses_the_log) note_loss(cluster_.directory().home_shard(), loss);
  }

  static bool is_untold(const Removed& removed) {
    return removed.lost_logs > 0 && removed.witnesses.none();
  }
  // A host that missed the removal may have gone on as if there had been none.
  static bool may_be_ignored(const Removed& removed) {
    return is_untold(removed) && (removed.missed_by & (removed.running | removed.unaware)).any();
  }
  static bool may_be_read(const Removed& removed, std::size_t host, bool from_memory) {
    return (removed.missed_by[host] && (from_memory || removed.unaware[host])) ||
           may_be_ignored(removed);
  }

  bool get(std::size_t host, const Key& key) {
    const bool from_memory = is_in_memory(host, key);
    const auto bytes = cluster_.run([&] { return cluster_.client(host, key.space).get(key.name); });
    if (!bytes) {
      for (const Value& value : values_) {
        if (value.key == key && value.host == host && value.must_stay && value.is_in_memory) {
          fail(fmt::format("host {} has lost {} from its memory", host, key.name));
        }
      }
      return false;
    }
    const Value& value = values_.at(
        std::stoul(std::string(reinterpret_cast<const char*>(bytes->data()), bytes->size())));
    if (value.key != key) fail("a value is another key's");
    expect_copies(key);  // What is read may turn hot, or be part of a warm-up.
    if (value.removed && !may_be_read(*value.removed, host, from_memory)) {
      fail(fmt::format("host {} reads the removed {} = {}{}", host, key.name,
                       &value - values_.data(), from_memory ? " from memory" : ""));
    }
    ++counts_[value.removed        ? "excused"
              : from_memory        ? "memory hits"
              : value.host == host ? "disk hits"
                                   : "remote hits"];
    counts_["hits of copies"] += from_memory && value.host != host ? 1 : 0;
    return true;
  }

  void read_removed_values() {
    for (std::size_t number = 0; number < kKeys; ++number) {
      const Key key = key_of(number);
      const bool was_missed = std::ranges::any_of(values_, [&](const Value& value) {
        return value.key == key && value.removed &&
               (value.removed->missed_by[value.host] ||
                (value.may_have_copies && value.removed->missed_by.any()));
      });
      for (std::size_t host = 0; was_missed && host < kHosts; ++host) get(host, key);
    }
  }

  void cause_or_mend_a_fault() {
    const std::size_t host = below(kHosts);
    const std::size_t choice = below(10);
    const Link fault = below(2) == 0 ? Link::Frozen : Link::Cut;
    const bool is_brief = below(2) == 0;
    if (directory_ != Link::Up && choice < 8) {
      set_directory(Link::Up);
    } else if (choice >= 7) {
      if (choice != 7) lose_the_log();
      if (choice == 7 || !is_brief) set_directory(fault);
    } else if (away_[host] && choice < 5) {
      mend(host);
    } else if (choice < 3) {
      note(fmt::format("host {} is {}", host, fault == Link::Cut ? "cut off" : "frozen"));
      hosts_[host].link = fault;
      go_away(host);
    } else {
      stop(host, choice % 2 == 0);
      if (is_brief) mend(host);
    }
  }

  void disturb_shards() {
    SimulatedDirectory& directory = cluster_.directory();
    for (std::size_t shard = 0; shard < kShards; ++shard) {
      if (below(3) == 0) {
        note(fmt::format("shard {} is replicated", shard));
        directory.replicate(shard);
      }
      if (shards_[shard] != Link::Up && below(2) == 0) set_shard(shard, Link::Up);
    }
    const std::size_t shard = below(kShards);
    const std::size_t choice = below(10);
    const Link fault = below(2) == 0 ? Link::Frozen : Link::Cut;
    if (choice < 2) {
      set_shard(shard, fault);
    } else if (choice < 4) {
      const std::size_t host = below(kHosts);
      note(fmt::format("host {} finds shard {} {}", host, shard, name_of(fault)));
      hosts_[host].shards[shard] = fault;
      apply_faults();
    } else if (choice < 8) {
      const Loss loss = choice == 4 ? Loss::Restart : Loss::Failover;
      directory.suffer(shard, loss);
      note_loss(shard, loss);
    } else {
      move_range(below(SimulatedDirectory::kRanges), shard);
    }
  }

  void set_shard(std::size_t shard, Link state) {
    note(fmt::format("shard {} is {}", shard, name_of(state)));
    shards_[shard] = state;
    apply_faults();
  }

  void forget_faults_of(std::size_t shard) {
    shards_[shard] = Link::Up;
    for (HostState& host : hosts_) host.shards[shard] = Link::Up;
  }

  void note_loss(std::size_t shard, Loss loss) {
    const bool is_home = shard == cluster_.directory().home_shard();
    const std::string what = loss == Loss::Restart ? "restarts" : "failovers";
    ++counts_[(is_home ? "home " : "other ") + what];
    note(fmt::format("shard {} {}", shard, loss == Loss::Restart ? "restarts" : "fails over"));
    if (is_home) note_lost_log();
    if (loss == Loss::Failover) forget_faults_of(shard);
    apply_faults();
  }

  // Both shards must be up, and each keeps some slots.
  void move_range(std::size_t range, std::size_t shard) {
    SimulatedDirectory& directory = cluster_.directory();
    const std::size_t from = directory.owner_of(range);
    std::size_t owned = 0;
    for (std::size_t each = 0; each < SimulatedDirectory::kRanges; ++each) {
      owned += directory.owner_of(each) == from ? 1 : 0;
    }
    if (from == shard || owned == 1) return;
    if (std::max({directory_, shards_[from], shards_[shard]}) != Link::Up) return;
    const std::size_t home = directory.home_shard();
    directory.move_range(range, shard);
    note(fmt::format("range {} moves from shard {} to {}", range, from, shard));
    ++counts_["moves"];
    if (directory.home_shard() != home) note_lost_log(true);
    apply_faults();
  }

  // No host sees another go, and they come back one by one.
  void lose_power() {
    set_directory(Link::Cut);
    for (std::size_t host = 0; host < kHosts; ++host) stop(host, true);
    lose_the_log();
    set_directory(Link::Up);
    for (std::size_t left = kHosts, host = below(kHosts); left > 1; --left, ++host) {
      mend(host % kHosts);
      read_removed_values();
    }
  }

  void stop(std::size_t host, bool reboots) {
    note(fmt::format("host {} {}", host, reboots ? "goes down" : "stops its agent"));
    hosts_[host].is_stopped = true;
    for (Value& value : values_) {
      if (value.removed && !is_untold(*value.removed)) value.removed->running.reset(host);
    }
    go_away(host);
    if (!reboots) return cluster_.stop_agent(host);
    if (std::exchange(hosts_[host].has_new_pool, true)) return;
    cluster_.reboot(host);
    for (Value& value : values_) {
      if (value.host != host) continue;
      value.is_in_memory = false;
      value.must_stay = value.must_stay && value.is_on_disk;
    }
  }

  void go_away(std::size_t host) {
    note_away(host);
    apply_faults();
  }

  void note_away(std::size_t host) {
    away_[host] = disturbed_[host] = true;
    for (Value& value : values_) {
      if (value.removed) value.removed->witnesses.reset(host);
    }
  }

  void mend(std::size_t host) {
    if (!away_[host]) return;
    note(fmt::format("host {} is back", host));
    away_[host] = hosts_[host].has_new_pool = false;
    hosts_[host].link = Link::Up;
    hosts_[host].shards = {};
    apply_faults();
    if (!std::exchange(hosts_[host].is_stopped, false)) return;
    const bool warms_up = below(2) == 0;
    if (warms_up) note(fmt::format("host {} warms up", host));
    counts_["warm-ups"] += warms_up ? 1 : 0;
    cluster_.start_agent(host, warms_up ? 1 << 20 : 0);
  }

  void set_directory(Link state) {
    if (std::exchange(directory_, state) == state) return;
    note(fmt::format("the directory is {}", name_of(state)));
    apply_faults();
  }

  static const char* name_of(Link link) {
    return std::array{"up", "frozen", "down"}.at(static_cast<std::size_t>(link));
  }

  // A host needs the home shard, and most of the shards.
  bool is_usable(const ShardFaults& shards) {
    return shards[cluster_.directory().home_shard()] == Link::Up &&
           2 * std::ranges::count(shards, Link::Up) > std::ssize(shards);
  }

  void apply_faults() {
    for (std::size_t host = 0; host < kHosts; ++host) {
      cluster_.directory().set_link(host, std::max(directory_, hosts_[host].link));
      ShardFaults links{};
      for (std::size_t shard = 0; shard < kShards && is_sharded(); ++shard) {
        links[shard] = std::max(shards_[shard], hosts_[host].shards[shard]);
        cluster_.directory().set_link(host, shard, links[shard]);
      }
      if (is_usable(shards_) && !is_usable(links)) note_away(host);
    }
    for (std::size_t host = 0; host < kHosts; ++host) {
      if (!away_[host] && directory_ == Link::Up && is_usable(shards_))
        hosts_[host].forgotten |= away_;
    }
  }

  // The directory may come back on a machine with another clock, which takes it a second.
  void lose_the_log() {
    const std::chrono::hours step(std::array{-1, 0, 0, 0, 0, 1}[below(6)]);
    const Link before = directory_;
    if (step != 0h) {
      set_directory(Link::Cut);
      cluster_.pass(1100ms);
    }
    cluster_.directory().restart(directory_ahead_ += step);
    set_directory(before);
    note_lost_log();
    if (step < 0h) clock_went_back_at_ = Clock::now();
  }

  // A log that has moved counts as lost, but still has every removal that it had.
  void note_lost_log(bool has_moved = false) {
    note(fmt::format("the log is lost, and its clock {} hours ahead", directory_ahead_.count()));
    const bool is_ambiguous = Clock::now() < clock_went_back_at_ + 1min;
    for (std::size_t index = 0; index < values_.size(); ++index) {
      Value& value = values_[index];
      if (index < hosts_[value.host].missed_until || is_ambiguous) value.must_stay = false;
      if (value.removed && (!has_moved || value.removed->lost_logs > 0)) ++value.removed->lost_logs;
    }
  }

  SimulatedCluster cluster_{std::get<0>(GetParam())};
  const store::Deadline start_ = Clock::now();
  std::mt19937 random_{static_cast<unsigned>(std::get<1>(GetParam()))};
  std::string story_;
  std::vector<Value> values_;
  Link directory_ = Link::Up;
  ShardFaults shards_{};  // These are the same for all hosts.
  std::chrono::hours directory_ahead_{};
  store::Deadline clock_went_back_at_ = store::Deadline::min();
  std::array<HostState, kHosts> hosts_;
  Hosts away_;
  Hosts disturbed_;  // These have been away in this episode.
};

TEST_P(Removals, HoldAndTakeNothingElse) {
  mend_all();
  const auto has_seen_enough = [&] {
    return counts_["removals"] >= 3 && counts_["removals past a host"] >= 3 &&
           counts_["memory hits"] >= 40 && counts_["remote hits"] >= 40 &&
           counts_["disk hits"] >= 10 && counts_["kept"] >= 20 && counts_["drained"] >= 10 &&
           counts_["hits of copies"] >= 20 && counts_["warm-ups"] >= 1 &&
           (!is_sharded() || (counts_["home failovers"] >= 1 && counts_["other failovers"] >= 1 &&
                              counts_["moves"] >= 1));
  };
  for (int done = 0; done < kEpisodes || (!has_seen_enough() && done < 5 * kEpisodes); ++done) {
    episode();
  }
  EXPECT_TRUE(has_seen_enough()) << testing::PrintToString(counts_);
  for (const auto& [name, count] : counts_) fmt::print("{}: {}\n", name, count);
}

auto seeds_on(std::size_t shards, const char* by_default) {
  const int seeds = std::stoi(environment("NPUKIT_MODEL_SEEDS").value_or(by_default));
  return testing::Combine(testing::Values(shards), testing::Range(0, seeds));
}

INSTANTIATE_TEST_SUITE_P(OneServer, Removals, seeds_on(1, "2"));
// `./run test shards` runs these.
INSTANTIATE_TEST_SUITE_P(Shards, Removals, seeds_on(kShards, "0"));

}  // namespace
}  // namespace npukit::test
