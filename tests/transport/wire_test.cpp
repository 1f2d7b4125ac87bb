// The frames, and how a call is divided into them.
#include "store/core/transport/wire.h"

#include <random>

#include "store/core/transport/batches.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace store;
using namespace store::transport;
using namespace std::string_view_literals;

std::vector<WireRequest> sample_requests() {
  return {
      {.kind = Kind::Describe, .items = {{.key = "a"}, {.key = "\xff\0"sv}}},
      {.kind = Kind::Fetch,
       .items = {{.key = "whole", .is_read = true, .size = 9, .offset = 1, .length = 8},
                 {.key = "range", .is_range = true, .serial = UINT64_MAX, .length = 3}}},
      {.kind = Kind::Offer, .items = {{.key = "k", .size = kMaxValueBytes}}},
      {.kind = Kind::Pin, .duration_ms = 70000, .items = {{.key = "k", .pin = 4}}},
      {.kind = Kind::Release, .items = {{.pin = 4}}},
      {.kind = Kind::Act, .action = Action::Evict, .items = {{.key = "k"}}},
      {.kind = Kind::Act, .action = Action::Refresh},
      {.kind = Kind::Act, .action = Action::Retain, .duration_ms = 9, .items = {{.key = "k"}}},
      {.kind = Kind::List, .items = {{.key = "k"}}},
      {.kind = Kind::List, .argument = 3},
      {.kind = Kind::Copy, .items = {{.key = "k"}}, .argument = UINT64_MAX},
  };
}

TEST(Wire, TheBytesAreThoseOfVersionTwo) {
  EXPECT_EQ(encode_request(sample_requests()[3]),
            "NPK\x0c\x15\0\0\0"
            "\x70\x11\x01\0\0\0\0\0"
            "\x01\0"
            "\x01\0k\x04\0\0\0\0\0\0\0"sv);
  const WireReply reply{
      true, {CopyInfo{1, 2, TierKind::Disk}, tl::unexpected(Error{ErrorCode::NoSpace, "x"})}};
  EXPECT_EQ(encode_reply(reply),
            "NPK\x06\x18\0\0\0"
            "\x01\x02\0"
            "\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x01"
            "\x05\x01x"sv);
}

TEST(Wire, TheLargestRequestAndReplyFitAFrame) {
  const std::string key(kMaxFullKeyBytes, 'k');
  const WireRequest request{.kind = Kind::Fetch, .items = std::vector(kMaxFrameItems, Item{key})};
  EXPECT_LE(encode_request(request).size(), kMaxFrameBytes);
  WireReply reply;
  reply.answers.assign(kMaxFrameItems,
                       tl::unexpected(Error{ErrorCode::System, std::string(9999, 'e')}));
  const std::string frame = encode_reply(reply);
  EXPECT_LE(frame.size(), kMaxFrameBytes);
  EXPECT_TRUE(succeeded(decode_reply(frame.substr(kHeaderBytes), kMaxFrameItems)));
  EXPECT_FALSE(decode_reply(frame.substr(kHeaderBytes), kMaxFrameItems - 1));
}

TEST(Wire, AListingKeepsEveryFieldAndFitsAFrame) {
  const ListedValue value{
      std::string(kMaxFullKeyBytes, 'k'), std::string(kMaxNamespaceNameBytes, 'n'), 1, 2, 3, 4, 5};
  Listing listing{DrainState::Drained, 6, std::vector(kMaxListedValues, value), kLastDiskPage};
  const std::string frame = encode_listing(listing);
  EXPECT_LE(frame.size(), kMaxFrameBytes);
  EXPECT_TRUE(must(decode_listing(frame.substr(kHeaderBytes))) == listing);

  listing.values.resize(1);
  const std::string body = encode_listing(listing).substr(kHeaderBytes);
  for (std::size_t size = 0; size < body.size(); ++size) {
    EXPECT_FALSE(decode_listing(body.substr(0, size)));
  }
  EXPECT_FALSE(decode_listing(body + '\0'));
  listing.values[0].age_ns = -1;
  EXPECT_FALSE(decode_listing(encode_listing(listing).substr(kHeaderBytes)));
}

// Each message has one encoding, so whatever is accepted must give the same bytes again.
TEST(Wire, DamagedFramesAreRefusedOrMeanWhatTheySay) {
  std::vector<std::string> frames = {
      encode_reply({false, {CopyInfo{1, 2}, tl::unexpected(Error{ErrorCode::Busy, "why"})}})};
  for (const WireRequest& request : sample_requests()) {
    frames.push_back(encode_request(request));
    const std::string body = frames.back().substr(kHeaderBytes);
    EXPECT_TRUE(must(decode_request(request.kind, body)) == request);
    for (std::size_t size = 0; size < body.size(); ++size) {
      EXPECT_FALSE(decode_request(request.kind, body.substr(0, size)));
    }
    EXPECT_FALSE(decode_request(request.kind, body + '\0'));
  }
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string frame = frames[random() % frames.size()];
    for (auto changes = 1 + random() % 3; changes != 0; --changes) {
      frame[random() % frame.size()] = static_cast<char>(random() >> random() % 32);
    }
    const auto header = decode_header(std::span(frame).first<kHeaderBytes>(), kMaxFrameBytes);
    const std::string body = frame.substr(kHeaderBytes);
    if (!header || header->body_bytes != body.size()) continue;
    if (const auto request = decode_request(header->kind, body)) {
      ASSERT_EQ(encode_request(*request), frame);
      ++accepted;
    }
    if (const auto reply = decode_reply(body, 2)) {
      ASSERT_EQ(encode_reply(*reply).substr(kHeaderBytes), body);
    }
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Batches, CoverEveryByteOnceAndInOrder) {
  std::mt19937_64 random(2);
  for (int round = 0; round < 200; ++round) {
    std::vector<Part> items(random() % (round % 20 == 0 ? 3000 : 8));
    const std::uint64_t most = std::uint64_t{1} << random() % 27;
    for (std::size_t i = 0; i < items.size(); ++i) items[i] = {i, 0, random() % most};
    std::vector<Part> rebuilt;
    for (const Batch& batch : divide(items, 1 + random() % 8, Striping::On).list) {
      ASSERT_TRUE(!batch.empty() && batch.size() <= kMaxFrameItems);
      for (const Part& part : batch) {
        if (part.offset == 0) rebuilt.push_back({part.item});
        ASSERT_EQ(part.item + 1, rebuilt.size());
        ASSERT_EQ(part.offset, rebuilt.back().length);
        rebuilt.back().length += part.length;
      }
    }
    ASSERT_TRUE(std::ranges::equal(items, rebuilt, {}, &Part::length, &Part::length));
  }
}

TEST(Batches, OnlyLargeCallsUseSeveralStreams) {
  EXPECT_EQ(divide(std::vector(5000, Part{.length = 100}), 4, Striping::On).streams, 1);
  const std::vector one{Part{.length = 8 << 20}};
  EXPECT_EQ(divide(one, 4, Striping::On).streams, 4);
  EXPECT_EQ(divide(one, 4, Striping::Off).list.size(), 1);
}

}  // namespace
}  // namespace npukit::test
