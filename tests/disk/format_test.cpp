#include "store/tiers/disk/backend/format.h"

#include <random>

#include "disk/fixture.h"
#include "store/tiers/disk/backend/backlog.h"

namespace npukit::store::disk {
namespace {

TEST(Format, ARecordIsValidOnlyWholeAndInItsPlace) {
  const std::string key(kMaxFullKeyBytes, '\0');
  const Record record{key, 8192, 5, 77, 123};
  const auto encoded = encode_record(record, {3, 9});
  std::string bytes(encoded.data(), encoded.size());
  EXPECT_TRUE(decode_record(bytes, {3, 9}) == record);
  EXPECT_FALSE(decode_record(bytes, {3, 8}));
  EXPECT_FALSE(decode_record(bytes, {4, 9}));
  EXPECT_FALSE(decode_record(std::string(kRecordBytes, '\0'), {0, 0}));
  for (std::size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    std::string flipped = bytes;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << bit % 8));
    EXPECT_FALSE(decode_record(flipped, {3, 9})) << bit;
    EXPECT_FALSE(decode_record(bytes.substr(0, bit / 8), {3, 9}));
  }
}

TEST(Format, ASealedRecordWithImpossibleFieldsIsRefused) {
  for (const Record& record : {Record{"", 0, 0}, Record{"k", 1, 0}, Record{"k", 0, UINT64_MAX},
                               Record{"k", UINT64_MAX - 4095, 1}}) {
    const auto bytes = encode_record(record, {1, 0});
    EXPECT_FALSE(decode_record({bytes.data(), bytes.size()}, {1, 0}));
  }
}

TEST(Format, OnlyExactNamesAreOurs) {
  EXPECT_EQ(to_string({FileKind::Values, 42}), "npukit-v2-000000000000002a.values");
  EXPECT_TRUE((parse_file_name("npukit-v2-000000000000002a.keys") == FileName{FileKind::Keys, 42}));
  for (const char* name : {"", "-", "npukit-v2-2a.keys", "npukit-v2-000000000000002a.keys.bak",
                           "npukit-v3-000000000000002a.keys", "npukit-v2-0000000000000000.keys"}) {
    EXPECT_FALSE(parse_file_name(name)) << name;
  }
}

TEST(Format, AChecksumDoesNotDependOnPiecesButOnOrder) {
  const std::string value = make_value(1, 3 * kStripeBytes + 17);
  const std::uint64_t whole = checksum_of({{{value.data(), value.size()}}});
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<ConstPiece> pieces;
    for (std::size_t at = 0; at < value.size(); at += pieces.back().size) {
      const std::size_t size = random() % (std::size_t{2} << random() % 20);
      pieces.push_back({&value[at], std::min(size, value.size() - at)});
    }
    EXPECT_EQ(checksum_of(pieces), whole);
  }
  const ConstPiece head{value.data(), kStripeBytes};
  const ConstPiece tail{&value[kStripeBytes], value.size() - kStripeBytes};
  EXPECT_EQ(checksum_of({&head, 1}) + checksum_of({&tail, 1}, kStripeBytes), whole);
  const ConstPiece second{&value[kStripeBytes], kStripeBytes};
  EXPECT_NE(checksum_of({{head, second}}), checksum_of({{second, head}}));
}

// If this fails, folders written by a release no longer open.
TEST(Format, VersionTwoIsFixed) {
  const auto record = encode_record({"key", 4096, 5, 77, 123}, {3, 9});
  const auto state = encode_state({2, "notes"});
  const std::string value = make_value(1, kStripeBytes + 1);
  EXPECT_EQ(XXH3_64bits(record.data(), record.size()), 6883813808404492443U);
  EXPECT_EQ(XXH3_64bits(state.data(), state.size()), 10468879873234650473U);
  EXPECT_EQ(checksum_of({{{value.data(), value.size()}}}), 7734484694877452211U);
}

TEST(Backlog, OnASmallDiskKeysWaitUntilMissesHurryThem) {
  Backlog backlog(100);
  backlog.set_memory(100);
  for (std::uint64_t i = 1; i <= 5; ++i) backlog.add({"", {i, 0}, 10, i}, Backlog::Queue::Aging);
  EXPECT_FALSE(backlog.due(false));
  backlog.learn(10, false);
  EXPECT_TRUE(backlog.due(false));
  for (int i = 0; i < 64; ++i) backlog.learn(16, true);
  EXPECT_FALSE(backlog.due(false));
  backlog.add({"", {6, 0}, 10, 6}, Backlog::Queue::Aging);
  ASSERT_TRUE(backlog.due(false));
  EXPECT_EQ(backlog.pop(Backlog::Queue::Aging).serial, 1U);
  EXPECT_FALSE(backlog.due(false));
}

}  // namespace
}  // namespace npukit::store::disk
