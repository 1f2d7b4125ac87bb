#include "store/tiers/remote/directory/address.h"

#include <algorithm>
#include <cctype>

#include "base/errors.h"
#include "base/escape.h"
#include "base/text.h"
#include "store/core/net/address.h"

namespace npukit::store {
namespace {

constexpr std::uint16_t kServerPort = 6379;
constexpr std::uint16_t kSentinelPort = 26379;

// Any part of a mistyped URL may be a password, so none is quoted.
Failure invalid(std::string_view problem) {
  return fail(ErrorCode::InvalidArgument, "the directory's URL {}", problem);
}

// Takes the text before the first separator off `text`, and the separator too.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

bool has_only(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           punctuation.find(letter) != std::string_view::npos;
  });
}

Result<std::string> decoded_part(std::string_view text) {
  PercentDecoded decoded = percent_decode(text);
  if (!decoded.has_stray_percent) return std::move(decoded.bytes);
  return invalid("has a % without two hexadecimal digits: write % itself as %25");
}

Status parse_endpoint(std::string_view text, std::uint16_t usual_port, DirectoryServer& server) {
  const bool bracketed = text.starts_with('[');
  const std::size_t end = text.find(bracketed ? ']' : ':');
  if (bracketed && end == std::string_view::npos) return invalid("has a [ without a ]");
  if (!bracketed && std::ranges::count(text, ':') > 1) {
    return invalid("needs brackets around an IPv6 address, as in redis://[::1]:6379");
  }
  NPUKIT_ASSIGN(server.host,
                decoded_part(bracketed ? text.substr(1, end - 1) : text.substr(0, end)));
  if (server.host.empty()) return invalid("names no host");
  if (!has_only(server.host, bracketed ? ":.%-_" : ".-_")) {
    return invalid("has a host that is neither a name nor an address");
  }
  text.remove_prefix(bracketed ? end + 1 : std::min(end, text.size()));
  server.port = usual_port;
  if (text.empty()) return {};
  server.port = text[0] == ':' ? parse_integer<std::uint16_t>(text.substr(1)).value_or(0) : 0;
  if (server.port == 0) return invalid("has a port that is not a number from 1 to 65535");
  return {};
}

Status parse_sentinels(std::string_view hosts, std::string_view query, DirectoryAddress& address) {
  DirectoryServer sentinel;
  for (std::string_view option : split(query, '&')) {
    const std::string_view name = take_until(option, '=');
    if (name != "sentinel_user" && name != "sentinel_password") {
      return invalid("has an option other than sentinel_user and sentinel_password");
    }
    std::string& field = name == "sentinel_user" ? sentinel.user : sentinel.password;
    NPUKIT_ASSIGN(field, decoded_part(option));
  }
  for (const std::string_view host : split(hosts, ',')) {
    NPUKIT_TRY(parse_endpoint(host, kSentinelPort, sentinel));
    address.sentinels.push_back(sentinel);
  }
  if (address.sentinels.empty()) return invalid("names no host");
  return {};
}

// An IPv6 address may have a zone after a %.
std::string url_endpoint(DirectoryServer server) {
  if (server.host.find_first_of(":%") == std::string::npos) return endpoint_of(server);
  for (std::size_t at = 0; (at = server.host.find('%', at)) != std::string::npos;) {
    server.host.insert(++at, "25");
  }
  return fmt::format("[{}]:{}", server.host, server.port);
}

}  // namespace

std::string endpoint_of(const DirectoryServer& server) {
  return net::join_address(server.host, std::to_string(server.port));
}

Result<DirectoryAddress> DirectoryAddress::parse(std::string_view url) {
  url = trim(url);
  const std::size_t scheme_end = url.find("://");
  std::string scheme =
      lower_case(scheme_end == std::string_view::npos ? "" : url.substr(0, scheme_end));
  const bool by_sentinel = scheme.ends_with("+sentinel");
  if (by_sentinel) scheme.resize(scheme.rfind('+'));
  const bool uses_tls = scheme == "rediss" || scheme == "valkeys";
  if (!uses_tls && scheme != "redis" && scheme != "valkey") {
    return invalid("must begin with redis://, rediss://, valkey:// or redis+sentinel://");
  }
  url.remove_prefix(scheme_end + 3);

  DirectoryAddress address;
  address.server.tls.is_on = uses_tls;
  if (const std::size_t at = url.rfind('@'); at != std::string_view::npos) {
    std::string_view login = url.substr(0, at);
    if (login.find(':') == std::string_view::npos) {
      return invalid("needs a colon before the password, as in redis://:PASSWORD@HOST");
    }
    NPUKIT_ASSIGN(address.server.user, decoded_part(take_until(login, ':')));
    NPUKIT_ASSIGN(address.server.password, decoded_part(login));
    url.remove_prefix(at + 1);
  }
  std::string_view path = take_until(url, '?');
  const std::string_view hosts = take_until(path, '/');
  if (by_sentinel) {
    NPUKIT_TRY(parse_sentinels(hosts, url, address));
    NPUKIT_ASSIGN(address.master, decoded_part(take_until(path, '/')));
    if (address.master.empty()) {
      return invalid("needs the master's name, as in redis+sentinel://HOST:PORT/MASTER");
    }
  } else {
    if (!url.empty()) return invalid("has options, which only redis+sentinel:// takes");
    if (hosts.find(',') != std::string_view::npos) {
      return invalid("has several hosts, which only redis+sentinel:// takes");
    }
    NPUKIT_TRY(parse_endpoint(hosts, kServerPort, address.server));
  }
  if (!path.empty()) {
    const auto database = parse_integer<std::uint32_t>(path);
    if (!database) return invalid("has a database that is not a number");
    address.server.database = *database;
  }
  return address;
}

std::string DirectoryAddress::shown() const {
  return server.tls.is_on ? name().insert(name().find_first_of("+:"), "s") : name();
}

std::string DirectoryAddress::name() const {
  std::string url = sentinels.empty() ? "redis://" : "redis+sentinel://";
  if (!server.user.empty()) url += percent_encode(server.user) + "@";
  if (sentinels.empty()) url += url_endpoint(server);
  for (const DirectoryServer& sentinel : sentinels) {
    url += url_endpoint(sentinel);
    url += &sentinel == &sentinels.back() ? fmt::format("/{}", percent_encode(master)) : ",";
  }
  if (server.database != 0) url += fmt::format("/{}", server.database);
  return url;
}

}  // namespace npukit::store
