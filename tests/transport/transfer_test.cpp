// The calls, over every kind of connection.
#include <random>

#include "transport/fixture.h"

namespace npukit::test {
namespace {

Status remove_one(Peer& peer, std::string_view key) {
  return peer.act(Action::Remove, {{Removal::of_key(Digest::of(key), 1).bytes()}}).at(0);
}

class Transfer : public testing::TestWithParam<std::string> {
 protected:
  void start() {
    Security security{.secret = kSecret};
    if (GetParam() == "tls") security.tls = tls_of("member");
    const bool ucx = GetParam().starts_with("ucx");
    if (ucx) setenv("UCX_TLS", GetParam() == "ucx_tcp" ? "tcp" : "sm", 1);
    const std::string address = GetParam() == "unix" ? "unix:" + scratch_folder() + "/s" : kAnyPort;
    server = must(Server::start({.address = address, .security = security, .ucx = ucx}, backend));
    peer = must(Peer::make(
        {.address = server->address(), .security = security, .ucx = ucx, .timeout = 20s}));
  }

  MemoryBackend backend;
  std::unique_ptr<Server> server;
  std::unique_ptr<Peer> peer;
};

// Out of order in memory, so that neighbours cannot be merged.
template <typename P>
std::vector<P> cut_up(std::string& bytes, std::size_t most, std::mt19937& random) {
  std::vector<P> pieces;
  for (std::size_t left = bytes.size(); left != 0;) {
    const std::size_t size = std::min(left, random() % most);
    left -= size;
    pieces.push_back({bytes.data() + left, size});
  }
  return pieces;
}

template <typename P>
std::string joined(const std::vector<P>& pieces) {
  std::string all;
  for (const P& piece : pieces) all.append(static_cast<const char*>(piece.data), piece.size);
  return all;
}

TEST_P(Transfer, ValuesOfAnySizeAndShapeGoAndComeBack) {
  start();
  std::mt19937 random(7);
  std::vector<std::size_t> sizes = {0, 1, 511, 512, 513, 70'000, kLarge, 1 << 20, 2'000'003};
  while (sizes.size() < 2 * transport::kMaxFrameItems + 50) sizes.push_back(random() % 300);
  struct Value {
    std::string key, source, target;
    std::vector<ConstPiece> from;
    std::vector<Piece> into;
  };
  std::vector<Value> values(sizes.size());
  std::vector<PutItem> puts;
  std::vector<Fetch> fetches;
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    auto& [key, source, target, from, into] = values[i];
    key = std::to_string(i) + std::string(i % 250, '\0');
    source = pattern(sizes[i], i);
    target.resize(sizes[i]);
    from = cut_up<ConstPiece>(source, i % 2 == 0 ? 900 : 900'000, random);
    into = cut_up<Piece>(target, i % 3 == 0 ? 900 : 900'000, random);
    puts.push_back({key, from});
    fetches.push_back({key, into});
    total += sizes[i];
  }
  for (int round = 0; round < 2; ++round) {
    for (const Status& status : peer->send(puts)) ASSERT_TRUE(succeeded(status));
  }
  for (const Status& status : peer->fetch(fetches)) ASSERT_TRUE(succeeded(status));
  for (const Value& value : values) {
    ASSERT_TRUE(backend.get(value.key) == joined(value.from)) << value.key;
    ASSERT_TRUE(joined(value.into) == joined(value.from)) << value.key;
  }
  EXPECT_EQ(server->stats().received_bytes, total) << "a key that is there is not sent again";
  EXPECT_EQ(server->stats().sent_bytes, total);
  EXPECT_EQ(server->stats().ucx_bytes, GetParam().starts_with("ucx") ? 2 * total : 0);
  EXPECT_EQ(backend.reads, std::ssize(values)) << "a striped value counts once";
  EXPECT_EQ(backend.reservations, 0);
  EXPECT_TRUE(eventually([&] { return backend.pins == 0; }));
}

TEST_P(Transfer, APinnedValueStaysReadableAfterItsKeyIsRemoved) {
  start();
  const std::uint64_t serial = backend.put("key", "first");
  const std::array<std::string_view, 1> keys{"key"};
  auto pins = peer->pin(keys, std::chrono::minutes(1));
  must(remove_one(*peer, keys[0]));
  backend.put("key", "other");
  EXPECT_EQ(must(fetch_one(*peer, "key", 4, ValueOffset{serial, 1})), "irst");
  pins.clear();
  EXPECT_TRUE(eventually([&] { return backend.pins == 0; }));
  EXPECT_TRUE(failed_with(fetch_one(*peer, "key", 4, ValueOffset{serial, 1}), ErrorCode::NotFound));
}

TEST_P(Transfer, AValuePinnedTwiceStaysUntilItsLastPinGoes) {
  start();
  const std::uint64_t serial = backend.put("key", "first");
  const std::array<std::string_view, 1> keys{"key"};
  auto earlier = peer->pin(keys, std::chrono::minutes(1));
  auto later = peer->pin(keys, std::chrono::minutes(1));
  backend.put("witness", "w");
  auto witness = peer->pin(std::array<std::string_view, 1>{"witness"}, std::chrono::minutes(1));
  must(remove_one(*peer, keys[0]));
  earlier.clear();
  witness.clear();
  EXPECT_TRUE(eventually([&] { return backend.pins == 1; }));
  EXPECT_EQ(must(fetch_one(*peer, "key", 4, ValueOffset{serial, 1})), "irst");
  later.clear();
  EXPECT_TRUE(eventually([&] { return backend.pins == 0; }));
}

TEST_P(Transfer, EachItemHasItsOwnResult) {
  start();
  const std::string large = pattern(kLarge, 1);
  const std::uint64_t serial = backend.put("large", large);
  backend.put("small", "12345");
  std::string bytes(16, '.');
  const std::array<Piece, 3> pieces{{{bytes.data(), 5}, {&bytes[5], 4}, {&bytes[11], 5}}};
  const std::string long_key(kMaxFullKeyBytes + 1, 'k');
  const std::vector<Fetch> items = {{"absent", {&pieces[0], 1}},
                                    {"small", {&pieces[1], 1}},
                                    {long_key, {&pieces[1], 1}},
                                    {"small", {&pieces[2], 1}}};
  const auto statuses = peer->fetch(items);
  EXPECT_TRUE(failed_with(statuses.at(0), ErrorCode::NotFound));
  EXPECT_TRUE(failed_with(statuses.at(1), ErrorCode::SizeMismatch, "has 5 bytes"));
  EXPECT_TRUE(failed_with(statuses.at(2), ErrorCode::InvalidArgument, "265"));
  EXPECT_TRUE(succeeded(statuses.at(3)));
  EXPECT_EQ(bytes, "...........12345");

  EXPECT_TRUE(must(fetch_one(*peer, "large", 4'000'000, ValueOffset{serial, 77})) ==
              large.substr(77, 4'000'000));
  EXPECT_TRUE(
      failed_with(fetch_one(*peer, "large", 9, ValueOffset{serial + 1, 0}), ErrorCode::NotFound));
  EXPECT_TRUE(failed_with(fetch_one(*peer, "large", kLarge, ValueOffset{serial, 1}),
                          ErrorCode::SizeMismatch));
  EXPECT_TRUE(failed_with(fetch_one(*peer, "large", 9, ValueOffset{serial, UINT64_MAX}),
                          ErrorCode::InvalidArgument));
  EXPECT_TRUE(failed_with(fetch_one(*peer, "large", kLarge - 1), ErrorCode::SizeMismatch));
  EXPECT_TRUE(failed_with(fetch_one(*peer, "absent", kLarge), ErrorCode::NotFound));

  const ConstPiece too_large{bytes.data(), MemoryBackend::kCapacity + 1};
  const PutItem put{"too large", {&too_large, 1}};
  EXPECT_TRUE(failed_with(peer->send({&put, 1}).at(0), ErrorCode::NoSpace, "the holder says no"));

  const std::vector<std::string_view> keys = {"absent", "", "large"};
  EXPECT_EQ(must(peer->describe(keys, Deadline::max())),
            (std::vector<std::optional<CopyInfo>>{{}, {}, CopyInfo{kLarge, serial}}));
  EXPECT_TRUE(failed_with(peer->act(Action::Evict, keys).at(2), ErrorCode::Unsupported));
  EXPECT_TRUE(failed_with(remove_one(*peer, "absent"), ErrorCode::NotFound));
  EXPECT_TRUE(succeeded(remove_one(*peer, "large")));
  EXPECT_TRUE(peer->act(Action::Remove, {}).empty());
  EXPECT_TRUE(succeeded(peer->act(Action::Remove, {{Removal::of_everything(1).bytes()}}).at(0)));
  EXPECT_FALSE(backend.get("small"));
  EXPECT_EQ(server->stats().refused, 0);
}

TEST_P(Transfer, AValueThatChangesBetweenStripesIsReadAgainWhole) {
  std::mutex mutex;
  std::uint64_t version = 0;
  backend.before_hold = [&](Keys) {
    // Each stripe may see a later value than its own, but the last sees a later one than the first.
    const std::scoped_lock lock(mutex);
    if (version != 0) std::this_thread::sleep_for(5ms);
    backend.put("key", pattern(kLarge, ++version));
  };
  start();
  const std::string value = must(fetch_one(*peer, "key", kLarge));
  const std::scoped_lock lock(mutex);
  EXPECT_GE(version, 4);
  EXPECT_TRUE(value == pattern(kLarge, version));
}

TEST_P(Transfer, ConcurrentCallsShareOnePeer) {
  start();
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::uint64_t number = 0; number < 4; ++number) {
    threads.emplace_back([this, number] {
      std::mt19937 random(number);
      std::vector<Result<RemotePin>> earlier;
      for (std::uint64_t round = 0; round < 12; ++round) {
        const std::string key = std::to_string(number * 100 + round);
        const std::array<std::string_view, 1> keys{key};
        const std::string value = pattern(random() % (round % 4 == 0 ? 3'000'000 : 3000), round);
        ASSERT_TRUE(succeeded(send_one(*peer, key, value)));
        earlier = peer->pin(keys, 1min);
        ASSERT_EQ(must(earlier.at(0)).size, value.size());
        ASSERT_TRUE(must(fetch_one(*peer, key, value.size())) == value);
        ASSERT_TRUE(must(peer->describe(keys, Deadline::max())).at(0));
        ASSERT_TRUE(succeeded(remove_one(*peer, keys[0])));
      }
    });
  }
  threads.clear();
  EXPECT_TRUE(eventually([&] { return backend.pins == 0; }));
  EXPECT_EQ(server->stats().refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Sockets, Transfer, testing::Values("tcp", "unix", "tls"),
                         [](const auto& which) { return which.param; });
#ifdef NPUKIT_HAS_UCX
INSTANTIATE_TEST_SUITE_P(Ucx, Transfer, testing::Values("ucx_tcp", "ucx_shm"),
                         [](const auto& which) { return which.param; });
#endif

}  // namespace
}  // namespace npukit::test
