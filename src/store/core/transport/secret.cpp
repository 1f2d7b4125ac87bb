#include "store/core/transport/secret.h"

#include <fmt/ranges.h>

#include <atomic>
#include <filesystem>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/text_reader.h"
#include "store/core/transport/hmac.h"

namespace npukit::store {
namespace {

Result<std::string> read_secret_file(const std::string& path) {
  NPUKIT_ASSIGN(const std::string bytes, read_file(path, 2 * kMaxSecretBytes));
  NPUKIT_ASSIGN(const std::string content, decode_if_marked(bytes, path));
  const std::string_view secret = trim(content);
  if (secret.empty()) return fail(ErrorCode::InvalidArgument, "the secret file {} is empty", path);
  static std::atomic<bool> has_warned{false};
  if (anyone_can_read(path) && !has_warned.exchange(true)) {
    log(LogLevel::Warning,
        "every user of this host can read the secret, and so the cache: chmod 600 {}", path);
  }
  return std::string(secret);
}

// A purpose must not begin like a handshake's transcript, which is signed with the same secret.
Result<std::string> derive(const std::string& secret, std::string_view purpose) {
  NPUKIT_ASSIGN(const transport::Token mac, transport::hmac_sha256(secret, purpose));
  return fmt::format("{:02x}", fmt::join(mac, ""));
}

}  // namespace

Result<std::string> find_secret(const std::string& secret, const std::string& file) {
  if (!file.empty()) return read_secret_file(file);
  if (!secret.empty()) return secret;
  if (const auto named = environment("NPUKIT_SECRET_FILE")) {
    return read_from_variable("NPUKIT_SECRET_FILE", read_secret_file(*named));
  }
  return std::string(trim(environment("NPUKIT_SECRET").value_or("")));
}

bool anyone_can_read(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const auto allows = [&](const fs::path& part, fs::perms right) {
    return (fs::status(part, error).permissions() & right) != fs::perms::none;
  };
  fs::path part = fs::canonical(path, error);
  if (error || !allows(part, fs::perms::others_read)) return false;
  while (part.has_relative_path()) {
    part = part.parent_path();
    if (!allows(part, fs::perms::others_exec)) return false;
  }
  return true;
}

bool is_insecure(bool option) { return option || environment_flag("NPUKIT_INSECURE"); }

Result<std::string> derive_http_token(const std::string& secret) {
  return derive(secret, "npukit-http-token");
}

Result<std::string> derive_directory_password(const std::string& secret) {
  return derive(secret, "npukit-directory-password");
}

}  // namespace npukit::store
