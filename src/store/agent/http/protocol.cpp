#include "store/agent/http/protocol.h"

#include <fmt/core.h>
#include <httplib.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <limits>

#include "base/text.h"

namespace npukit::store::http {
namespace {

// A body of kMaxBodyBytes may take this much on the wire when it comes in chunks.
constexpr std::size_t kMaxRequestBytes = kMaxHeadBytes + 2 * kMaxBodyBytes;

// These would have the library cut replies up, compress them, or read a body as a form. It would
// also decode a token as if it were a URL.
constexpr std::array<std::string_view, 4> kWithheldHeaders = {
    "range:", "accept-encoding:", "content-type:", "authorization:"};

bool is_header(std::string_view line, std::string_view name) {
  return line.size() >= name.size() && strncasecmp(&line[0], &name[0], name.size()) == 0;
}

// Gives the library a request whose head has been read, measured and filtered.
class RequestStream final : public httplib::Stream {
 public:
  explicit RequestStream(HttpConnection& connection) : connection_(connection) {}

  enum class Head { Complete, TooLarge, Missing };

  Head read_head() {
    std::size_t end = 0;
    while ((end = pending_.find("\r\n\r\n")) == std::string::npos) {
      if (pending_.size() > kMaxHeadBytes) return Head::TooLarge;
      if (!receive()) return Head::Missing;
    }
    if (end > kMaxHeadBytes) return Head::TooLarge;
    std::string filtered;
    for (const std::string_view line : split(std::string_view(pending_).substr(0, end + 2), '\n')) {
      if (is_header(line, "authorization:")) authorization_ = trim(line.substr(line.find(':') + 1));
      if (std::ranges::none_of(kWithheldHeaders, std::bind_front(is_header, line))) {
        (filtered += line) += '\n';
      }
    }
    pending_.replace(0, end + 2, filtered);
    return Head::Complete;
  }

  [[nodiscard]] const std::string& authorization() const { return authorization_; }

  ssize_t read(char* data, size_t size) override {
    if (taken_ == pending_.size() && !receive()) return -1;
    const std::size_t count = pending_.copy(data, size, taken_);
    taken_ += count;
    return static_cast<ssize_t>(count);
  }
  ssize_t write(const char* data, size_t size) override {
    return connection_.write({data, size}) ? static_cast<ssize_t>(size) : -1;
  }
  [[nodiscard]] socket_t socket() const override { return connection_.socket(); }
  [[nodiscard]] bool is_readable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}

  // NOLINTBEGIN(modernize-use-override): which of these are virtual depends on the version.
  [[nodiscard]] bool is_writable() const { return true; }
  [[nodiscard]] bool wait_readable() const { return true; }
  [[nodiscard]] bool wait_writable() const { return true; }
  [[nodiscard]] time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override)

 private:
  bool receive() {
    if (pending_.size() > kMaxRequestBytes) return false;
    std::array<char, 16384> buffer;
    const auto count = connection_.read(buffer);
    if (count) pending_.append(buffer.data(), *count);
    return count.has_value();
  }

  HttpConnection& connection_;
  std::string pending_;
  std::size_t taken_ = 0;
  std::string authorization_;
};

void fill(httplib::Response& response, Reply reply, bool takes_chunks = true) {
  response.status = reply.status;
  response.body = std::move(reply.body);
  const auto provide = [stream = reply.stream](std::size_t, httplib::DataSink& sink) {
    bool is_whole = true;
    // An empty chunk would end the body.
    stream([&](std::string_view piece) {
      return is_whole = is_whole && (piece.empty() || sink.write(piece.data(), piece.size()));
    });
    if (is_whole) sink.done();
    return is_whole;
  };
  if (!reply.stream) {
    response.set_header("Content-Type", reply.content_type);
  } else if (takes_chunks) {
    response.set_chunked_content_provider(reply.content_type, provide);
  } else {
    response.set_content_provider(reply.content_type, provide);
  }
  response.set_header("X-Content-Type-Options", "nosniff");
  if (reply.status == 401) response.set_header("WWW-Authenticate", "Bearer");
}

std::optional<Reply> refusal_of(const httplib::Request& request) {
  const auto announced = parse_integer<std::uint64_t>(request.get_header_value("Content-Length"));
  if (std::max<std::uint64_t>(announced.value_or(0), request.body.size()) > kMaxBodyBytes) {
    return Reply{.body = fmt::format("a body has at most {}\n", format_size(kMaxBodyBytes)),
                 .status = 413};
  }
  if (request.has_header("Content-Encoding")) {
    return Reply{.body = "a body cannot be compressed\n", .status = 415};
  }
  return std::nullopt;
}

// The library calls the handler on the thread that gave it the request, but without the stream.
thread_local int answered_socket = -1;

// The library's constructor ignores SIGPIPE for the whole process. Our writes never raise it.
struct KeptSigpipe {
  KeptSigpipe() { sigaction(SIGPIPE, nullptr, &action); }
  KeptSigpipe(const KeptSigpipe&) = delete;
  KeptSigpipe& operator=(const KeptSigpipe&) = delete;
  ~KeptSigpipe() { sigaction(SIGPIPE, &action, nullptr); }

  struct sigaction action{};
};

}  // namespace

class Protocol::Engine : public httplib::Server {
 public:
  explicit Engine(Protocol::Handler handler) {
    // The library streams nothing while it has no listening socket. It never uses this one.
    svr_sock_ = std::numeric_limits<socket_t>::max();
    set_payload_max_length(kMaxBodyBytes);
    set_pre_routing_handler([](const httplib::Request& request, httplib::Response& response) {
      std::optional<Reply> refusal = refusal_of(request);
      if (!refusal) return HandlerResponse::Unhandled;
      fill(response, std::move(*refusal));
      return HandlerResponse::Handled;
    });
    const Handler route = [handler = std::move(handler)](const httplib::Request& request,
                                                         httplib::Response& response) {
      std::optional<Reply> refusal = refusal_of(request);
      if (refusal) return fill(response, std::move(*refusal));
      fill(response,
           handler({.method = request.method == "HEAD" ? "GET" : std::string_view(request.method),
                    .target = request.target,
                    .authorization = request.get_header_value("Authorization"),
                    .body = request.body,
                    .has_body = !request.body.empty() || request.has_header("Transfer-Encoding"),
                    .socket = answered_socket}),
           request.version != "HTTP/1.0");
    };
    Get("/", route).Put("/", route).Post("/", route).Delete("/", route);
  }

  // It is a template because later versions also take the addresses of both ends.
  template <typename Self = Engine>
  void process(RequestStream& stream) {
    const std::function<void(httplib::Request&)> prepare = [&](httplib::Request& request) {
      request.path = "/";  // The handler finds the route, with no regular expression.
      request.headers.emplace("Authorization", stream.authorization());
      if (!request.has_header("Content-Length") && !request.has_header("Transfer-Encoding")) {
        request.set_header("Content-Length", "0");
      }
    };
    Self& self = *this;
    bool closed = false;
    if constexpr (requires { self.process_request(stream, true, closed, prepare); }) {
      self.process_request(stream, true, closed, prepare);
    } else {
      self.process_request(stream, "", 0, "", 0, true, closed, prepare);
    }
  }
};

Protocol::Protocol(Handler handler) {
  const KeptSigpipe kept;
  engine_ = std::make_unique<Engine>(std::move(handler));
}

Protocol::~Protocol() = default;

void Protocol::answer(HttpConnection& connection) {
  answered_socket = connection.socket();
  RequestStream stream(connection);
  const RequestStream::Head head = stream.read_head();
  if (head == RequestStream::Head::Complete) engine_->process(stream);
  if (head == RequestStream::Head::TooLarge) {
    std::ignore = connection.write(
        "HTTP/1.1 431 Request Header Fields Too Large\r\n"
        "Connection: close\r\nContent-Length: 0\r\n\r\n");
  }
}

}  // namespace npukit::store::http
