#include "store/core/transport/wire.h"

#include <algorithm>

#include "base/errors.h"

namespace npukit::store::transport {
namespace {

constexpr std::string_view kMagic = "NPK";
constexpr std::size_t kMaxMessageBytes = 255;

// A code's number on the wire is its position here, from 1. Add only at the end.
constexpr std::array kCodes = {ErrorCode::InvalidArgument,
                               ErrorCode::NotFound,
                               ErrorCode::AlreadyExists,
                               ErrorCode::SizeMismatch,
                               ErrorCode::NoSpace,
                               ErrorCode::OutOfMemory,
                               ErrorCode::Busy,
                               ErrorCode::Timeout,
                               ErrorCode::PermissionDenied,
                               ErrorCode::Incompatible,
                               ErrorCode::Corrupt,
                               ErrorCode::Closed,
                               ErrorCode::Unsupported,
                               ErrorCode::Device,
                               ErrorCode::System,
                               ErrorCode::Unreachable};
constexpr auto kLastAction = static_cast<std::uint8_t>(Action::HoldOffRemovals);

template <typename Table, typename Value>
std::size_t index_in(const Table& table, Value value) {
  return std::ranges::find(table, value) - table.begin();
}

class FrameWriter {
 public:
  explicit FrameWriter(Kind kind) {
    bytes(kMagic);
    number<1>(static_cast<std::uint8_t>(kind));
    number<4>(0);
  }

  template <std::size_t Width>
  void number(std::uint64_t value) {
    frame_.resize(frame_.size() + Width);
    store<Width>(frame_.size() - Width, value);
  }
  void bytes(std::string_view text) { frame_ += text; }
  void token(const Token& token) { frame_.append(token.begin(), token.end()); }

  std::string finish() {
    store<4>(kHeaderBytes - 4, frame_.size() - kHeaderBytes);
    return std::move(frame_);
  }

 private:
  template <std::size_t Width>
  void store(std::size_t at, std::uint64_t value) {
    char* const place = &frame_[at];
    for (std::size_t i = 0; i < Width; ++i) place[i] = static_cast<char>(value >> (8 * i));
  }

  std::string frame_;
};

// After a fault it gives zeros, so that callers check once, with finish().
class FrameReader {
 public:
  explicit FrameReader(std::string_view body) : rest_(body) {}

  std::string_view bytes(std::size_t count) {
    require(count <= rest_.size());
    if (!good_) return {};
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <std::size_t Width>
  std::uint64_t number(std::uint64_t max_value = UINT64_MAX) {
    const std::string_view taken = bytes(Width);
    if (!good_) return 0;
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < Width; ++i) {
      value |= std::uint64_t{static_cast<unsigned char>(taken[i])} << (8 * i);
    }
    require(value <= max_value);
    return good_ ? value : 0;
  }
  Token token() {
    Token token{};
    std::ranges::copy(bytes(token.size()), token.begin());
    return token;
  }
  void require(bool condition) { good_ = good_ && condition; }

  template <typename T>
  Result<T> finish(T value, std::string_view what) const {
    if (good_ && rest_.empty()) return value;
    return fail(ErrorCode::Corrupt, "it sent a malformed {}", what);
  }

 private:
  std::string_view rest_;
  bool good_ = true;
};

bool has_duration(const WireRequest& request) {
  return request.kind == Kind::Pin ||
         (request.kind == Kind::Act && request.action == Action::Retain);
}

bool has_argument(Kind kind) { return kind == Kind::List || kind == Kind::Copy; }

void write_item(FrameWriter& out, Kind kind, const Item& item) {
  if (kind != Kind::Release) {
    out.number<2>(item.key.size());
    out.bytes(item.key);
  }
  if (kind == Kind::Pin || kind == Kind::Release) out.number<8>(item.pin);
  if (kind == Kind::Offer) out.number<8>(item.size);
  if (kind == Kind::Fetch) {
    out.number<1>((item.is_range ? 1 : 0) | (item.is_read ? 2 : 0));
    out.number<8>(item.is_range ? item.serial : item.size);
    out.number<8>(item.offset);
    out.number<8>(item.length);
  }
}

Item read_item(FrameReader& in, Kind kind) {
  Item item;
  if (kind != Kind::Release) {
    item.key = in.bytes(in.number<2>(kMaxFullKeyBytes));
    in.require(!item.key.empty());
  }
  if (kind == Kind::Pin || kind == Kind::Release) item.pin = in.number<8>();
  if (kind == Kind::Offer) item.size = in.number<8>(kMaxValueBytes);
  if (kind == Kind::Fetch) {
    const std::uint64_t flags = in.number<1>(3);
    item.is_range = (flags & 1) != 0;
    item.is_read = (flags & 2) != 0;
    if (item.is_range) item.serial = in.number<8>();
    if (!item.is_range) item.size = in.number<8>(kMaxValueBytes);
    item.offset = in.number<8>(kMaxValueBytes);
    item.length = in.number<8>(kMaxValueBytes);
  }
  return item;
}

Result<CopyInfo> read_answer(FrameReader& in) {
  if (const std::uint64_t code = in.number<1>(kCodes.size()); code != 0) {
    return Failure(Error{kCodes[code - 1], std::string(in.bytes(in.number<1>()))});
  }
  return CopyInfo{.size = in.number<8>(kMaxValueBytes),
                  .serial = in.number<8>(),
                  .tier = in.number<1>(1) == 0 ? TierKind::Memory : TierKind::Disk};
}

}  // namespace

Result<Header> decode_header(std::span<const char, kHeaderBytes> bytes, std::size_t limit) {
  FrameReader in({bytes.data(), bytes.size()});
  if (in.bytes(kMagic.size()) != kMagic) {
    const bool is_tls = (bytes[0] == 0x16 || bytes[0] == 0x15) && bytes[1] == 3;
    return fail(ErrorCode::Corrupt, "it {}",
                is_tls ? "uses TLS, and this end does not" : "does not speak npukit's protocol");
  }
  const std::uint64_t kind = in.number<1>();
  const std::uint64_t size = in.number<4>();
  if (kind == 0 || kind > static_cast<std::uint8_t>(Kind::Copy)) {
    return fail(ErrorCode::Corrupt, "it sent a frame of the unknown kind {}", kind);
  }
  if (size > limit) {
    return fail(ErrorCode::Corrupt, "it sent a frame of {} bytes, over the limit of {}", size,
                limit);
  }
  return Header{static_cast<Kind>(kind), static_cast<std::uint32_t>(size)};
}

std::string encode_frame(Kind kind, std::string_view body) {
  FrameWriter out(kind);
  out.bytes(body);
  return out.finish();
}

std::string encode_hello(const Hello& hello) {
  FrameWriter out(Kind::Hello);
  out.number<2>(hello.version);
  out.number<1>(hello.has_secret ? 1 : 0);
  out.token(hello.nonce);
  return out.finish();
}

Result<Hello> decode_hello(std::string_view body) {
  FrameReader in(body);
  Hello hello{.version = static_cast<std::uint16_t>(in.number<2>())};
  if (hello.version != 0 && hello.version != kWireVersion) return hello;
  in.require(hello.version != 0);
  hello.has_secret = in.number<1>(1) != 0;
  hello.nonce = in.token();
  return in.finish(hello, "greeting");
}

std::string encode_token(Kind kind, const Token& token) {
  FrameWriter out(kind);
  out.token(token);
  return out.finish();
}

Result<Token> decode_token(std::string_view body) {
  FrameReader in(body);
  return in.finish(in.token(), "handshake");
}

std::string encode_proof(const Proof& proof) {
  FrameWriter out(Kind::Proof);
  out.number<8>(proof.pool_id);
  out.token(proof.mac);
  return out.finish();
}

Result<Proof> decode_proof(std::string_view body) {
  FrameReader in(body);
  return in.finish(Proof{.pool_id = in.number<8>(), .mac = in.token()}, "proof");
}

std::string encode_refusal(Refusal refusal) {
  FrameWriter out(Kind::Refusal);
  out.number<1>(static_cast<std::uint8_t>(refusal));
  out.number<2>(kWireVersion);
  return out.finish();
}

std::string explain_refusal(std::string_view body) {
  FrameReader in(body);
  switch (static_cast<Refusal>(in.number<1>())) {
    case Refusal::Version:
      return fmt::format("it speaks protocol version {}, and this npukit version {}",
                         in.number<2>(), kWireVersion);
    case Refusal::SecretNeeded:
      return "it needs a secret, and this end has none";
    case Refusal::SecretUnexpected:
      return "it has no secret, and this end has one";
    case Refusal::WrongSecret:
      return "it has another secret";
    case Refusal::OtherPool:
      return "it serves another pool";
    case Refusal::Full:
      return "it has too many connections";
  }
  return "it refused the connection";
}

std::string encode_request(const WireRequest& request) {
  FrameWriter out(request.kind);
  if (request.kind == Kind::Act) out.number<1>(static_cast<std::uint8_t>(request.action));
  if (has_duration(request)) out.number<8>(request.duration_ms);
  if (has_argument(request.kind)) out.number<8>(request.argument);
  out.number<2>(request.items.size());
  for (const Item& item : request.items) write_item(out, request.kind, item);
  return out.finish();
}

Result<WireRequest> decode_request(Kind kind, std::string_view body) {
  FrameReader in(body);
  in.require(kind == Kind::Describe || kind == Kind::Fetch || kind == Kind::Offer ||
             kind == Kind::Pin || kind == Kind::Release || kind == Kind::Act || has_argument(kind));
  WireRequest request{.kind = kind};
  if (kind == Kind::Act) request.action = static_cast<Action>(in.number<1>(kLastAction));
  if (has_duration(request)) request.duration_ms = in.number<8>(kMaxDurationMs);
  if (has_argument(kind)) request.argument = in.number<8>();
  const bool has_items =
      kind == Kind::Act ? takes_keys(request.action) : kind != Kind::List || request.argument == 0;
  request.items.resize(in.number<2>(has_items ? kMaxFrameItems : 0));
  for (Item& item : request.items) item = read_item(in, kind);
  return in.finish(std::move(request), "request");
}

std::string encode_ucx(const UcxOffer& offer) {
  FrameWriter out(Kind::Ucx);
  out.number<8>(offer.tag);
  out.number<4>(offer.address.size());
  out.bytes(offer.address);
  return out.finish();
}

Result<UcxOffer> decode_ucx(std::string_view body) {
  FrameReader in(body);
  UcxOffer offer{.tag = in.number<8>(), .address = std::string(in.bytes(in.number<4>()))};
  return in.finish(std::move(offer), "UCX address");
}

std::string encode_reply(const WireReply& reply) {
  FrameWriter out(Kind::Reply);
  out.number<1>(reply.is_lent ? 1 : 0);
  out.number<2>(reply.answers.size());
  for (const Result<CopyInfo>& answer : reply.answers) {
    if (answer) {
      out.number<1>(0);
      out.number<8>(answer->size);
      out.number<8>(answer->serial);
      out.number<1>(answer->tier == TierKind::Memory ? 0 : 1);
      continue;
    }
    const auto message = std::string_view(answer.error().message).substr(0, kMaxMessageBytes);
    out.number<1>(1 + index_in(kCodes, answer.error().code));
    out.number<1>(message.size());
    out.bytes(message);
  }
  return out.finish();
}

Result<WireReply> decode_reply(std::string_view body, std::size_t expected_answers) {
  FrameReader in(body);
  WireReply reply{.is_lent = in.number<1>(1) != 0};
  const std::uint64_t count = in.number<2>(kMaxFrameItems);
  in.require(count == expected_answers);
  reply.answers.reserve(count);
  for (std::uint64_t i = 0; i < count; ++i) reply.answers.push_back(read_answer(in));
  return in.finish(std::move(reply), "reply");
}

std::string encode_listing(const Listing& listing) {
  FrameWriter out(Kind::Listing);
  out.number<1>(static_cast<std::uint8_t>(listing.drain));
  out.number<8>(listing.free_bytes);
  out.number<2>(listing.values.size());
  for (const ListedValue& value : listing.values) {
    out.number<2>(value.key.size());
    out.bytes(value.key);
    out.number<1>(value.space_name.size());
    out.bytes(value.space_name);
    out.number<8>(value.size);
    out.number<8>(value.serial);
    out.number<8>(value.age_ns);
    out.number<8>(std::min(value.retained_ms, kMaxDurationMs));
    out.number<1>(value.heat);
  }
  out.number<8>(listing.next_page);
  return out.finish();
}

Result<Listing> decode_listing(std::string_view body) {
  FrameReader in(body);
  Listing listing{static_cast<DrainState>(in.number<1>(2)), in.number<8>(kMaxValueBytes)};
  listing.values.resize(in.number<2>(kMaxListedValues));
  for (ListedValue& value : listing.values) {
    value.key = in.bytes(in.number<2>(kMaxFullKeyBytes));
    in.require(value.key.size() > sizeof(NamespaceId));
    value.space_name = in.bytes(in.number<1>(kMaxNamespaceNameBytes));
    value.size = in.number<8>(kMaxValueBytes);
    value.serial = in.number<8>();
    value.age_ns = static_cast<WallTime>(in.number<8>(kEndOfTime));
    value.retained_ms = in.number<8>(kMaxDurationMs);
    value.heat = in.number<1>();
  }
  listing.next_page = in.number<8>();
  return in.finish(std::move(listing), "listing");
}

}  // namespace npukit::store::transport
