// Who is let in, and who is turned away.
#include <dlfcn.h>
#include <sys/stat.h>

#include <cstring>
#include <fstream>

#include "store/core/transport/handshake.h"
#include "transport/fixture.h"

namespace npukit::test {
namespace {

using namespace transport;

class Access : public testing::Test {
 protected:
  void start(ServerOptions options) {
    if (options.address.empty()) options.address = kAnyPort;
    server.reset();
    server = must(Server::start(options, backend));
  }
  Status ping_with(const Security& security, std::uint64_t pool_id = 0) {
    return ping(*must(Peer::make(
        {.address = server->address(), .security = security, .pool_id = pool_id, .timeout = 20s})));
  }
  testing::AssertionResult refuses(const Security& security, std::string_view phrase) {
    return failed_with(ping_with(security), ErrorCode::Unreachable, phrase);
  }
  bool has_refused(std::uint64_t count) {
    return eventually([&] { return server->stats().refused == count; });
  }

  MemoryBackend backend;
  std::unique_ptr<Server> server;
};

TEST_F(Access, BothEndsNeedTheSameSecretAndPool) {
  testing::internal::CaptureStderr();
  start({.security = {kSecret}, .pool_id = 5});
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(refuses({"correct horse"}, "another secret"));
  EXPECT_TRUE(refuses({}, "needs a secret"));
  EXPECT_TRUE(refuses({kSecret}, "another pool"));
  EXPECT_TRUE(succeeded(ping_with({kSecret}, 5)));
  EXPECT_TRUE(has_refused(22));
  start({});
  const std::string logged = testing::internal::GetCapturedStderr();
  EXPECT_NE(logged.find("refused 127.0.0.1 at"), std::string::npos) << logged;
  EXPECT_LT(std::ranges::count(logged, '\n'), 10) << logged;
  EXPECT_EQ(logged.find("horse"), std::string::npos);
  EXPECT_TRUE(refuses({kSecret}, "has no secret"));
}

TEST_F(Access, AProofServesNeitherAsTheAgentsNorTwice) {
  start({.security = {kSecret}});
  const auto listener = must(Listener::open(must(Endpoint::parse(kAnyPort)).addresses.at(0)));
  const Timeouts timeouts{20s};
  const auto peer = must(
      Peer::make({.address = listener->address().text(), .security = {kSecret}, .timeout = 20s}));
  std::jthread caller([&] {
    EXPECT_TRUE(failed_with(ping(*peer), ErrorCode::Unreachable, "did not prove the secret"));
  });
  must(wait_for(listener->get(), POLLIN, timeouts));
  SocketAddress from;
  Channel mock(listener->accept(from));
  const Frame hello = must(mock.read_frame(kMaxHandshakeBytes, timeouts));
  must(mock.write(encode_token(Kind::Challenge, {})));
  const Frame proof = must(mock.read_frame(kMaxHandshakeBytes, timeouts));
  must(mock.write(encode_token(Kind::Welcome, must(decode_proof(proof.body)).mac)));
  EXPECT_EQ((hello.body + proof.body + read_to_end(mock)).find(kSecret), std::string::npos);

  const auto again = connect_raw(server->address());
  must(again->write(encode_frame(Kind::Hello, hello.body) + encode_frame(Kind::Proof, proof.body)));
  EXPECT_TRUE(read_to_end(*again).ends_with(encode_refusal(Refusal::WrongSecret)));
}

TEST_F(Access, TlsIsMutualAndNeverFallsBack) {
  TlsFiles strict = tls_of("member");
  strict.revocations = scratch_folder() + "/revocations.pem";
  TlsFiles locked = tls_of("locked");
  locked.key_password = scratch_folder() + "/password";
  start({.security = {.tls = strict}});
  EXPECT_TRUE(succeeded(ping_with({.tls = locked})));
  EXPECT_TRUE(refuses({.tls = tls_of("outsider")}, "unknown ca"));
  EXPECT_TRUE(refuses({.tls = tls_of("revoked")}, "revoked"));
  EXPECT_TRUE(refuses({}, "TLS"));
  const auto clear = connect_raw(server->address());
  must(clear->write(encode_hello({})));
  EXPECT_EQ(read_to_end(*clear).find("NPK"), std::string::npos);
  EXPECT_TRUE(has_refused(4));

  start({.security = {.tls = tls_of("outsider")}});
  EXPECT_TRUE(refuses({.tls = strict}, "certificate is refused"));
  start({.security = {.tls = tls_of("revoked")}});
  EXPECT_TRUE(refuses({.tls = strict}, "revoked"));
  start({});
  EXPECT_TRUE(refuses({.tls = strict}, "use TLS"));
}

TEST_F(Access, EachBadTlsFileIsNamed) {
  const auto check = [](std::string TlsFiles::* field, const std::string& file) {
    TlsFiles files = tls_of("locked");
    files.key_password = scratch_folder() + "/password";
    files.*field = file.empty() ? "" : scratch_folder() + "/" + file;
    return Server::check({.address = kAnyPort, .security = {.tls = files}});
  };
  const auto invalid = [](const Status& status, std::string_view phrase) {
    return failed_with(status, ErrorCode::InvalidArgument, phrase);
  };
  EXPECT_TRUE(failed_with(check(&TlsFiles::key, "none"), ErrorCode::NotFound, "TLS key: "));
  EXPECT_TRUE(invalid(check(&TlsFiles::authority, "ca.key"), "ca.key is not a PEM certificate"));
  EXPECT_TRUE(invalid(check(&TlsFiles::authority, ""), "needs an authority"));
  EXPECT_TRUE(invalid(check(&TlsFiles::certificate, "index"), "index is not a PEM certificate"));
  EXPECT_TRUE(invalid(check(&TlsFiles::certificate, ""), "no certificate"));
  EXPECT_TRUE(invalid(check(&TlsFiles::key, "ca.pem"), "ca.pem is not a PEM private key"));
  EXPECT_TRUE(invalid(check(&TlsFiles::key, "ca.key"), "does not belong to the certificate"));
  EXPECT_TRUE(invalid(check(&TlsFiles::key_password, ""), "needs a password file"));
  EXPECT_TRUE(invalid(check(&TlsFiles::key_password, "index"), "does not open with the password"));
  EXPECT_TRUE(invalid(check(&TlsFiles::revocations, "ca.pem"), "is not a PEM revocation list"));
}

TEST_F(Access, BeyondLoopbackNeedsASecretOrInsecure) {
  for (const char* address : {"0.0.0.0:1", "[::]:1", "192.0.2.1:1"}) {
    EXPECT_TRUE(failed_with(Server::check({address}), ErrorCode::InvalidArgument, "--insecure"));
    EXPECT_TRUE(succeeded(Server::check({.address = address, .insecure = true})));
    EXPECT_TRUE(succeeded(Server::check({.address = address, .security = {kSecret}})));
  }
  for (const char* address : {"127.0.0.9:1", "[::1]:1", "localhost:1", "unix:s"}) {
    EXPECT_TRUE(succeeded(Server::check({address})));
  }
  for (const char* address : {"", "host", ":1", "::1:1", "host:65536", "host:x", "[]:1", "unix:"}) {
    EXPECT_TRUE(failed_with(Peer::make({address}), ErrorCode::InvalidArgument)) << address;
  }
}

TEST_F(Access, HostNamesServeForBothEnds) {
  start({.address = "localhost:0"});
  const std::string port = server->address().substr(server->address().rfind(':'));
  EXPECT_TRUE(succeeded(ping(*must(Peer::make({.address = "localhost" + port, .timeout = 20s})))));
}

TEST_F(Access, GarbageAndOtherVersionsAreTurnedAway) {
  start({.stall = 1min});
  const auto answer_to = [](const std::unique_ptr<Channel>& channel, const std::string& bytes) {
    must(channel->write(bytes));
    return read_to_end(*channel);
  };
  const std::string address = server->address();
  EXPECT_EQ(answer_to(connect_raw(address), encode_hello({.version = 1})),
            encode_refusal(Refusal::Version));
  EXPECT_EQ(answer_to(connect_raw(address), "GET / HTTP/1.1\r\n\r\n"), "");
  EXPECT_EQ(answer_to(connect_raw(address), encode_request({.kind = Kind::Describe})), "");
  // The header is enough: it does not wait for the body.
  const auto header_of = [](Kind kind, std::size_t size) {
    return encode_frame(kind, std::string(size, 'x')).substr(0, kHeaderBytes);
  };
  EXPECT_EQ(answer_to(connect_raw(address), header_of(Kind::Hello, kMaxHandshakeBytes + 1)), "");
  EXPECT_EQ(answer_to(connect_admitted(address), header_of(Kind::Fetch, kMaxFrameBytes + 1)), "");
  EXPECT_EQ(answer_to(connect_admitted(address), encode_frame(Kind::Fetch, "garbage")), "");
  EXPECT_TRUE(has_refused(6));
  EXPECT_TRUE(succeeded(ping_with({})));
}

TEST_F(Access, StrangersCannotCrowdOutPeers) {
  start({.stall = 1min, .max_peers = 2, .max_handshakes = 4});
  const auto first = must(Peer::make({.address = server->address(), .timeout = 20s}));
  ASSERT_TRUE(succeeded(ping(*first)));
  std::vector<std::unique_ptr<Channel>> strangers(40);
  for (auto& stranger : strangers) stranger = connect_raw(server->address());
  EXPECT_TRUE(has_refused(36));
  const auto second = connect_admitted(server->address());
  EXPECT_TRUE(refuses({}, "too many connections"));
  EXPECT_TRUE(succeeded(ping(*first)));
  EXPECT_TRUE(eventually([&] { return server->stats().connections <= 6; }));
}

TEST_F(Access, AUnixSocketIsPrivateAndReplacesOnlyAStaleOne) {
  const std::string path = scratch_folder() + "/socket";
  const ServerOptions options{.address = "unix:" + path};
  {
    const AgentProcess other(options);
    EXPECT_TRUE(failed_with(Server::start(options, backend), ErrorCode::System, "in use"));
  }
  struct stat status{};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  start(options);
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);
  EXPECT_TRUE(succeeded(ping_with({})));
  server.reset();
  EXPECT_NE(stat(path.c_str(), &status), 0);

  std::ofstream(path) << "precious";
  EXPECT_TRUE(failed_with(Server::start(options, backend), ErrorCode::AlreadyExists, "no socket"));
  EXPECT_EQ(must(read_file(path)), "precious");
}

TEST_F(Access, UcxDoesNotGoWithTls) {
  EXPECT_TRUE(failed_with(
      Server::check({.address = kAnyPort, .security = {.tls = tls_of("member")}, .ucx = true}),
      ErrorCode::InvalidArgument, "in clear"));
}

#ifdef NPUKIT_HAS_UCX
TEST_F(Access, UcxIsUsedOnlyIfBothEndsAskForIt) {
  const std::string value = pattern(kLarge, 1);
  backend.put("large", value);
  for (const bool agent_asks : {false, true}) {
    start({.ucx = agent_asks});
    const auto peer =
        must(Peer::make({.address = server->address(), .ucx = !agent_asks, .timeout = 20s}));
    EXPECT_TRUE(must(fetch_one(*peer, "large", kLarge)) == value);
    EXPECT_EQ(server->stats().ucx_bytes, 0);
  }
}

using Traits = std::array<std::uintptr_t, 8>;

Traits traits_of_process() noexcept {
  Traits found{};
  std::size_t next = 0;
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGHUP, SIGPIPE}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    found[next++] = reinterpret_cast<std::uintptr_t>(action.sa_handler);
  }
  // UCX's memory hooks overwrite the start of each function.
  for (const char* function : {"munmap", "madvise"}) {
    std::memcpy(&found[next++], dlsym(RTLD_DEFAULT, function), sizeof found[0]);
  }
  return found;
}

// Another test may be the one that loads UCX.
const Traits kTraitsAtStart = traits_of_process();

TEST_F(Access, UcxStaysOnLoopbackAndLeavesTheProcessAlone) {
  unsetenv("UCX_TLS");
  backend.put("key", "value");
  start({.ucx = true});
  const auto peer = must(Peer::make({.address = server->address(), .ucx = true, .timeout = 20s}));
  EXPECT_EQ(must(fetch_one(*peer, "key", 5)), "value");
  EXPECT_EQ(server->stats().ucx_bytes, 5);
  EXPECT_EQ(traits_of_process(), kTraitsAtStart);
  int listeners = 0;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    int is_listening = 0;
    socklen_t size = sizeof is_listening;
    getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size);
    if (is_listening == 0) continue;
    ++listeners;
    EXPECT_TRUE(SocketAddress::local_end_of(descriptor).is_loopback());
  }
  EXPECT_EQ(listeners, 3) << "the server's, and one for each end's UCX";
}
#else
TEST_F(Access, UcxIsRefusedInABuildWithoutIt) {
  EXPECT_TRUE(failed_with(Server::check({.address = kAnyPort, .ucx = true}), ErrorCode::Unsupported,
                          "without UCX"));
  EXPECT_TRUE(failed_with(Peer::make({.address = kAnyPort, .ucx = true}), ErrorCode::Unsupported));
}
#endif

}  // namespace
}  // namespace npukit::test
