// Ends that are killed, frozen, stalled or slow.
#include <sched.h>

#include <cstring>
#include <filesystem>
#include <latch>

#include "base/process.h"
#include "support/emulation.h"
#include "transport/fixture.h"

namespace npukit::test {
namespace {

using namespace transport;

constexpr std::array<std::string_view, 1> kKeys{"large"};

std::chrono::milliseconds timeout() { return is_emulated() ? 2s : 1s; }

std::string fetch_request() {
  return encode_request(
      {.kind = Kind::Fetch, .items = {{.key = "large", .size = kLarge, .length = kLarge}}});
}

// Many frames' worth of "large", all read into one buffer.
struct LongRead {
  std::string buffer = std::string(kLarge, '\0');
  Piece piece{buffer.data(), kLarge};
  std::vector<Fetch> items = std::vector(2000, Fetch{"large", {&piece, 1}});
};

class LostAgent : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "tls") options.security.tls = tls_of("member");
    options.ucx = GetParam().starts_with("ucx");
    if (options.ucx) setenv("UCX_TLS", GetParam() == "ucx_tcp" ? "tcp" : "sm", 1);
  }
  [[nodiscard]] std::unique_ptr<Peer> peer_of(const AgentProcess& agent) const {
    return must(Peer::make({.address = agent.address,
                            .security = options.security,
                            .ucx = options.ucx,
                            .timeout = timeout()}));
  }
  using Fault = std::function<void(const AgentProcess&)>;
  void lose_in_mid_read(const Fault& fault, const Fault& repair = {}) const {
    const auto holds = share_with_children<std::atomic<int>>();
    const AgentProcess agent(
        options, [&](MemoryBackend& backend) { backend.before_hold = [&](Keys) { ++*holds; }; });
    const auto peer = peer_of(agent);
    LongRead read;
    Deadline lost;
    std::jthread saboteur([&] {
      eventually([&] { return *holds >= 6; });
      fault(agent);
      lost = Clock::now();
    });
    const auto statuses = peer->fetch(read.items);
    saboteur.join();
    EXPECT_LT(Clock::now() - lost, 2 * timeout());
    EXPECT_TRUE(std::ranges::any_of(statuses, &Status::has_value));
    EXPECT_TRUE(failed_with(statuses.back(), ErrorCode::Unreachable, agent.address));
    if (!repair) return;

    std::memset(read.buffer.data(), '.', kLarge);
    repair(agent);
    EXPECT_TRUE(must(fetch_one(*peer, "large", kLarge)) == pattern(kLarge, 1));
    EXPECT_TRUE(read.buffer == std::string(kLarge, '.')) << "written after the call";
  }

  ServerOptions options{.address = kAnyPort};
};

TEST_P(LostAgent, KilledInMidRead) {
  lose_in_mid_read([](const AgentProcess& agent) { kill(agent.child->pid(), SIGKILL); });
}

TEST_P(LostAgent, FrozenInMidRead) {
  lose_in_mid_read(&AgentProcess::freeze, [](const AgentProcess& agent) { agent.child->resume(); });
}

TEST_P(LostAgent, CutOffInMidRead) {
  const auto ip = [](const std::string& words) {
    const auto ran = run_captured({{"sh", "-c", "ip " + words}}, 20s);
    return ran && ran->status == 0;
  };
  RUN_IN_CHILD({
    if (unshare(CLONE_NEWNET) != 0 || !ip("link set lo up")) _exit(Child::kSkipped);
    lose_in_mid_read([&](const AgentProcess&) { EXPECT_TRUE(ip("link set lo down")); });
  });
}

TEST_P(LostAgent, FrozenInMidWriteStoresNoWrongBytes) {
  const AgentProcess agent(options, [](MemoryBackend& backend) {
    backend.before_reserve = [](Keys keys) {
      if (keys[0] != "doomed") return;
      std::thread([] {
        std::this_thread::sleep_for(1ms);
        kill(getpid(), SIGSTOP);
      }).detach();
    };
    backend.before_commit = [] { std::this_thread::sleep_for(100ms); };
  });
  const auto peer = peer_of(agent);
  std::string value = pattern(kLarge, 2);
  EXPECT_TRUE(failed_with(send_one(*peer, "doomed", value), ErrorCode::Unreachable));
  std::memset(value.data(), '.', kLarge);
  ASSERT_TRUE(agent.child->wait_until_stopped());
  agent.child->resume();
  ASSERT_TRUE(succeeded(send_one(*peer, "later", value)));
  const auto stored = fetch_one(*peer, "doomed", kLarge);
  EXPECT_TRUE(stored ? *stored == pattern(kLarge, 2) : stored.error().code == ErrorCode::NotFound);
}

TEST_P(LostAgent, RestartedBetweenCalls) {
  auto agent = std::make_unique<AgentProcess>(options);
  const auto peer = peer_of(*agent);
  ASSERT_TRUE(succeeded(fetch_one(*peer, "large", kLarge)));
  options.address = agent->address;
  agent.reset();
  agent = std::make_unique<AgentProcess>(options);
  EXPECT_TRUE(must(fetch_one(*peer, "large", kLarge)) == pattern(kLarge, 1));
  agent.reset();
  // SIGPIPE would end this process.
  EXPECT_TRUE(failed_with(send_one(*peer, "key", pattern(kLarge, 2)), ErrorCode::Unreachable));
}

INSTANTIATE_TEST_SUITE_P(Sockets, LostAgent, testing::Values("tcp", "tls"),
                         [](const auto& which) { return which.param; });
#ifdef NPUKIT_HAS_UCX
INSTANTIATE_TEST_SUITE_P(Ucx, LostAgent, testing::Values("ucx_tcp", "ucx_shm"),
                         [](const auto& which) { return which.param; });
#endif

TEST(Fault, AFrozenAgentDoesNotOutlastADeadline) {
  const AgentProcess agent({kAnyPort});
  const auto peer = must(Peer::make({.address = agent.address, .timeout = 1min}));
  ASSERT_TRUE(succeeded(ping(*peer)));
  agent.freeze();
  for (const char* connection : {"idle", "new"}) {
    const auto taken = time_of([&] {
      EXPECT_TRUE(failed_with(peer->describe(kKeys, Clock::now() + 20ms), ErrorCode::Unreachable));
    });
    EXPECT_LT(taken, 1s) << connection;
  }
  agent.child->resume();
  EXPECT_TRUE(must(peer->describe(kKeys, Deadline::max())).at(0));
}

TEST(Fault, LentPagesAreNotTrustedOnceTheAgentHasGivenUp) {
  MemoryBackend backend;
  backend.put("large", pattern(300'000, 1));
  const auto server = must(Server::start({.address = kAnyPort, .stall = 100ms}, backend));
  const auto reader = connect_admitted(server->address());
  must(reader->write(encode_request(
      {.kind = Kind::Fetch, .items = {{.key = "large", .size = 300'000, .length = 300'000}}})));
  ASSERT_TRUE(eventually([&] { return server->stats().refused == 1 && backend.pins == 0; }));
  backend.scribble_on("large");

  Frame frame{Kind::Busy};
  while (frame.kind == Kind::Busy) frame = must(reader->read_frame(kMaxFrameBytes, {20s}));
  EXPECT_TRUE(must(decode_reply(frame.body, 1)).is_lent);
  std::ignore = reader->write(encode_frame(Kind::Consumed));
  EXPECT_FALSE(read_to_end(*reader).ends_with(encode_reply({})));
}

TEST(Fault, ConcurrentStallsAreEndedAndHoldNothing) {
  MemoryBackend backend;
  backend.put("large", pattern(kLarge, 1));
  const auto server = must(Server::start({.address = kAnyPort, .stall = 300ms}, backend));
  const std::string address = server->address();
  const auto idle = connect_admitted(address);
  const auto silent = connect_raw(address);
  const auto in_handshake = connect_raw(address);
  must(in_handshake->write(encode_hello({})));
  const auto mid_frame = connect_admitted(address);
  must(mid_frame->write(fetch_request().substr(0, 12)));
  const auto not_reading = connect_admitted(address);
  must(not_reading->write(fetch_request()));
  const auto mid_value = connect_admitted(address);
  must(mid_value->write(encode_request({.kind = Kind::Offer, .items = {{.key = "k", .size = 9}}}) +
                        "half"));

  const auto peer = must(Peer::make({.address = address, .timeout = 20s}));
  EXPECT_TRUE(succeeded(ping(*peer)));
  EXPECT_TRUE(eventually([&] { return server->stats().connections == 2; }));
  EXPECT_EQ(server->stats().refused, 5);
  EXPECT_EQ(backend.pins, 0);
  EXPECT_EQ(backend.reservations, 0);
  EXPECT_FALSE(backend.get("k"));
}

TEST(Fault, ConcurrentCallsOutwaitASlowBackend) {
  MemoryBackend backend;
  backend.put("large", "value");
  std::latch disk(1);
  std::atomic<int> blocked = 0;
  backend.before_commit = [&] {
    ++blocked;
    disk.wait();
  };
  backend.before_hold = [&](Keys) { backend.before_commit(); };
  const auto server = must(Server::start({.address = kAnyPort, .max_requests = 3}, backend));
  const auto peer = must(Peer::make({.address = server->address(), .timeout = timeout()}));
  const auto hasty = must(Peer::make(
      {.address = server->address(), .timeout = timeout(), .busy_timeout = 3 * timeout() / 2}));

  const auto read = [&] { EXPECT_TRUE(fetch_one(*peer, "large", 5) == "value"); };
  const std::jthread reader(read);
  const std::jthread writer([&] { EXPECT_TRUE(succeeded(send_one(*peer, "new", "bytes"))); });
  EXPECT_TRUE(eventually([&] { return blocked == 2; }));
  EXPECT_TRUE(succeeded(ping(*peer)));
  const std::jthread last_slot(read);
  const std::jthread queued(read);
  EXPECT_TRUE(eventually([&] { return blocked == 3; }));
  EXPECT_TRUE(failed_with(fetch_one(*hasty, "large", 5), ErrorCode::Timeout, "busy"));
  EXPECT_TRUE(succeeded(peer->describe(kKeys, Deadline::max())));
  EXPECT_EQ(blocked, 3);
  disk.count_down();
}

TEST(Fault, ConcurrentReadsEndWithTheServer) {
  MemoryBackend backend;
  backend.put("large", pattern(kLarge, 1));
  auto server = must(Server::start({.address = kAnyPort, .stall = 1h}, backend));
  const auto not_reading = connect_admitted(server->address());
  must(not_reading->write(fetch_request()));
  const auto peer = must(Peer::make({.address = server->address(), .timeout = 1h}));
  const std::jthread reader([&] {
    while (fetch_one(*peer, "large", kLarge)) {
    }
  });
  EXPECT_TRUE(eventually([&] { return backend.reads > 2; }));
  server.reset();
  EXPECT_EQ(backend.pins, 0);
}

TEST(Fault, PinsEndWhenDroppedOrDueOrOrphaned) {
  MemoryBackend backend;
  const std::uint64_t serial = backend.put("large", "value");
  const auto server = must(Server::start({kAnyPort}, backend));
  const auto unpinned = [&] { return eventually([&] { return backend.pins == 0; }); };
  auto peer = must(Peer::make({.address = server->address(), .timeout = 20s}));
  const std::array<std::string_view, 2> keys{"absent", "large"};
  auto pins = peer->pin(keys, 1ms);
  EXPECT_TRUE(failed_with(pins.at(0), ErrorCode::NotFound));
  EXPECT_EQ(must(pins.at(1)).serial, serial);
  EXPECT_TRUE(unpinned());

  pins = peer->pin(keys, 1h);
  peer.reset();
  Child([&] { pins.clear(); }).wait();
  EXPECT_EQ(backend.pins, 1);
  pins.clear();
  EXPECT_TRUE(unpinned());

  const auto channel = connect_admitted(server->address());
  must(channel->write(
      encode_request({.kind = Kind::Pin, .duration_ms = UINT32_MAX, .items = {{.key = "large"}}})));
  EXPECT_TRUE(eventually([&] { return backend.pins == 1; }));
  channel->shut_down();
  EXPECT_TRUE(unpinned());
}

std::ptrdiff_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(Fault, AForkedChildKeepsNoSocket) {
  const auto files_before = entries_in("/proc/self/fd");
  MemoryBackend backend;
  backend.put("large", pattern(kLarge, 1));
  auto server = must(Server::start({"unix:" + scratch_folder() + "/forked"}, backend));
  const auto peer = must(Peer::make({.address = server->address(), .timeout = 20s}));
  const auto pins = peer->pin(kKeys, 1h);
  ASSERT_TRUE(succeeded(fetch_one(*peer, "large", kLarge)));
  RUN_IN_CHILD({
    EXPECT_EQ(entries_in("/proc/self/fd"), files_before);
    server.reset();
  });
  EXPECT_TRUE(succeeded(ping(*must(Peer::make({.address = server->address(), .timeout = 20s})))));
}

TEST(Fault, IdleConnectionsAndSmallCallsCostNoThreads) {
  const AgentProcess agent({kAnyPort});
  std::vector<std::unique_ptr<Channel>> idle(500);
  for (auto& channel : idle) channel = connect_admitted(agent.address);
  EXPECT_LT(entries_in(("/proc/" + std::to_string(agent.child->pid()) + "/task").c_str()), 50);

  const auto threads_before = entries_in("/proc/self/task");
  const auto peer = must(Peer::make({.address = agent.address, .timeout = 20s}));
  EXPECT_TRUE(succeeded(send_one(*peer, "small", "value")));
  EXPECT_EQ(must(fetch_one(*peer, "small", 5)), "value");
  EXPECT_LE(entries_in("/proc/self/task"), threads_before);
}

}  // namespace
}  // namespace npukit::test
