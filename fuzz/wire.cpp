// What arrives on an agent's or a peer's socket: frames, the handshake, requests, and HTTP.
#include <sys/socket.h>

#include "base/escape.h"
#include "harness.h"
#include "small_memory.h"
#include "store/agent/http/protocol.h"
#include "store/core/transport/handshake.h"
#include "store/core/transport/service.h"

namespace npukit::fuzz {
namespace {

namespace transport = store::transport;

// The near end goes to the code under test. The far end sends, and never reads.
struct SocketPair {
  SocketPair() {
    near = ParentDescriptor::from([&] {
      std::array<int, 2> ends{};
      require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
      remote = FileDescriptor(ends[1]);
      return ends[0];
    });
  }
  void send(std::string_view bytes) const {
    require(write_all(remote.get(), "", bytes).has_value());
  }
  ParentDescriptor after_only(std::string_view bytes) {
    send(bytes);
    shutdown(remote.get(), SHUT_WR);
    return std::move(near);
  }

  ParentDescriptor near;
  FileDescriptor remote;
};

// A frame has one encoding, so whatever decodes must encode to the same bytes.
void check_codecs(const transport::Frame& frame) {
  using namespace transport;
  const auto& [kind, body] = frame;
  const auto same = [&](const std::string& encoded) {
    require(encoded.substr(kHeaderBytes) == body);
  };
  if (const auto hello = decode_hello(body); hello && hello->version == kWireVersion) {
    same(encode_hello(*hello));
  }
  if (const auto token = decode_token(body)) same(encode_token(kind, *token));
  if (const auto proof = decode_proof(body)) same(encode_proof(*proof));
  if (const auto request = decode_request(kind, body)) same(encode_request(*request));
  if (const auto offer = decode_ucx(body)) same(encode_ucx(*offer));
  for (std::size_t answers = 0; answers < 4; ++answers) {
    if (const auto reply = decode_reply(body, answers)) same(encode_reply(*reply));
  }
}

// Frames that arrive in pieces are, together, the start of the input.
void check_frames(std::string_view input) {
  SocketPair sockets;
  transport::Channel channel(std::move(sockets.near));
  for (const std::string_view piece : cut_up(input)) {
    sockets.send(piece);
    for (;;) {
      const auto frame = channel.try_read_frame(transport::kMaxFrameBytes);
      if (!frame) return require(frame.error().code == ErrorCode::Corrupt);
      if (!*frame) break;
      const std::string bytes = encode_frame((*frame)->kind, (*frame)->body);
      require(input.starts_with(bytes));
      input.remove_prefix(bytes.size());
      check_codecs(**frame);
    }
  }
}

// Nonces are fresh, so no recorded input can prove a secret.
void shake_hands(std::string_view input, const std::string& secret) {
  SocketPair to_agent;
  transport::Channel agent(to_agent.after_only(input));
  const auto admitted = transport::Admission().advance(agent, {secret}, [] { return true; });
  SocketPair to_peer;
  transport::Channel peer(to_peer.after_only(input));
  const Status introduced = introduce(peer, {secret}, {});
  require(secret.empty() || (!admitted && !introduced));
}

void serve_requests(std::string_view input) {
  SocketPair sockets;
  transport::Channel channel(sockets.after_only(input));
  SmallMemory memory;
  transport::ServerState state{memory};
  transport::Service service(channel, state);
  while (const auto frame = channel.read_frame(transport::kMaxFrameBytes, {})) {
    if (!service.serve(*frame)) return;
  }
}

void answer_http(std::string_view input) {
  using namespace store::http;
  static Protocol protocol([](const Request& request) {
    require(request.body.size() <= kMaxBodyBytes);
    for (const std::string& key : request.parameters("key")) {
      const std::string line = printable(key);
      require(is_utf8(line) && line.find_first_of("\r\n") == std::string::npos);
    }
    return Reply{};
  });
  SocketPair sockets;
  HttpConnection connection(sockets.after_only(input));
  protocol.answer(connection);
}

}  // namespace

void fuzz_wire(std::string_view input) {
  input = input.substr(0, 64 * kKiB);  // It must fit in a socket.
  if (!input.starts_with('N')) answer_http(input);
  check_frames(input);
  shake_hands(input, input.size() % 2 == 0 ? "" : "secret");
  serve_requests(input);
}

}  // namespace npukit::fuzz
