// These pure functions code the frames of docs/wire-format.md. Bad input is Corrupt.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "store/core/backend.h"

namespace npukit::store::transport {

inline constexpr std::uint16_t kWireVersion = 2;
inline constexpr std::size_t kHeaderBytes = 8;
// These limit a frame's body, before and after the handshake.
inline constexpr std::size_t kMaxHandshakeBytes = 128;
inline constexpr std::size_t kMaxFrameBytes = std::size_t{512} << 10;
inline constexpr std::size_t kMaxFrameItems = 1024;
// It is small enough that no sum over a frame overflows.
inline constexpr std::uint64_t kMaxValueBytes = std::uint64_t{1} << 48;
// It is about 35 years, which no deadline overflows with.
inline constexpr std::uint64_t kMaxDurationMs = std::uint64_t{1} << 40;

enum class Kind : std::uint8_t {
  Hello = 1,
  Challenge,
  Proof,
  Welcome,
  Refusal,
  Reply,
  Busy,
  Describe,
  Fetch,
  Consumed,
  Offer,
  Pin,
  Release,
  Act,
  Ucx,
  List,
  Listing,
  Copy,
};

struct Header {
  Kind kind = Kind::Hello;
  std::uint32_t body_bytes = 0;
};

struct Frame {
  Kind kind = Kind::Hello;
  std::string body;
};

// Every encode_ function gives a whole frame, and every decode_ function but this takes a body.
Result<Header> decode_header(std::span<const char, kHeaderBytes> bytes, std::size_t limit);
std::string encode_frame(Kind kind, std::string_view body = {});

// This is a nonce or a proof.
using Token = std::array<unsigned char, 32>;

struct Hello {
  std::uint16_t version = kWireVersion;
  bool has_secret = false;  // Of another version's Hello, only the version is read.
  Token nonce{};
};

struct Proof {
  std::uint64_t pool_id = 0;
  Token mac{};
};

enum class Refusal : std::uint8_t {
  Version = 1,
  SecretNeeded,
  SecretUnexpected,
  WrongSecret,
  OtherPool,
  Full,
};

std::string encode_hello(const Hello& hello);
Result<Hello> decode_hello(std::string_view body);
std::string encode_token(Kind kind, const Token& token);
Result<Token> decode_token(std::string_view body);
std::string encode_proof(const Proof& proof);
Result<Proof> decode_proof(std::string_view body);
std::string encode_refusal(Refusal refusal);
// Returns why the agent refused us, in words.
std::string explain_refusal(std::string_view body);

// Each kind of request carries only the fields that it needs.
struct Item {
  std::string_view key;
  bool is_range = false;  // A Fetch then checks `serial` instead of `size`.
  bool is_read = false;   // A Fetch then counts as a hit and a use.
  std::uint64_t size = 0;
  std::uint64_t serial = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::uint64_t pin = 0;  // The peer picks this number for Pin and Release.

  bool operator==(const Item&) const = default;
};

struct WireRequest {
  Kind kind = Kind::Describe;
  Action action = Action::Ping;
  std::uint64_t duration_ms = 0;
  std::vector<Item> items;
  std::uint64_t argument = 0;  // It is the page of a List, or the pool that a Copy reads.

  bool operator==(const WireRequest&) const = default;
};

// The items must be within the limits.
std::string encode_request(const WireRequest& request);
// The keys point into `body`.
Result<WireRequest> decode_request(Kind kind, std::string_view body);

// With no address, it declines or withdraws.
struct UcxOffer {
  std::uint64_t tag = 0;
  std::string address;
};

std::string encode_ucx(const UcxOffer& offer);
Result<UcxOffer> decode_ucx(std::string_view body);

struct WireReply {
  // The values that follow are not copies: they are good only once Consumed has been answered.
  bool is_lent = false;
  std::vector<Result<CopyInfo>> answers;
};

std::string encode_reply(const WireReply& reply);
Result<WireReply> decode_reply(std::string_view body, std::size_t expected_answers);

std::string encode_listing(const Listing& listing);
Result<Listing> decode_listing(std::string_view body);

}  // namespace npukit::store::transport
