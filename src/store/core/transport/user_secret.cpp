#include "store/core/transport/user_secret.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "base/errors.h"
#include "base/file.h"

namespace npukit::store {
namespace {

constexpr std::string_view kSecretFolder = "/dev/shm";
constexpr std::size_t kUserSecretBytes = 32;

// Anyone can take a name in that folder, so a number follows this, and the first free one is used.
std::string secret_path_prefix() {
  return fmt::format("{}/npukit-secret-{}.", kSecretFolder, geteuid());
}

bool is_private_file(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

// Returns "" unless the path is a secret that no other user can have written or read.
Result<std::string> read_private_secret(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || !is_private_file(status)) return "";
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  if (fstat(file.get(), &status) != 0 || !is_private_file(status)) return "";
  NPUKIT_ASSIGN(std::string secret, read_all(file.get(), path, 2 * kUserSecretBytes));
  const bool is_whole = secret.size() == 2 * kUserSecretBytes &&
                        secret.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_whole ? secret : "";
}

// It looks at every name, since one that was taken when the secret was made may be free by now.
Result<std::string> find_user_secret() {
  const std::string prefix = secret_path_prefix();
  std::set<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(kSecretFolder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().native().starts_with(prefix)) paths.insert(entry->path());
  }
  if (error) return fail_errno(error.value(), fmt::format("list {}", kSecretFolder));
  for (const std::string& path : paths) {
    Result<std::string> secret = read_private_secret(path);
    if (secret != "") return secret;
  }
  return "";
}

// A link appears whole or not at all, so processes that race all end with the winner's secret.
Result<std::string> publish_user_secret(const std::string& draft) {
  for (std::uint64_t number = 0;; ++number) {
    const std::string path = secret_path_prefix() + std::to_string(number);
    if (link(draft.c_str(), path.c_str()) == 0) return read_file(draft);
    if (const int error = errno; error != EEXIST) return fail_errno(error, "create " + path);
    Result<std::string> secret = read_private_secret(path);
    if (secret != "") return secret;
  }
}

Result<std::string> make_user_secret() {
  std::array<std::uint8_t, kUserSecretBytes> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) return fail_errno(errno, "get random bytes");
  std::string draft = fmt::format("{}/npukit-draft-XXXXXX", kSecretFolder);
  const FileDescriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (const int error = errno; !file) {
    return fail_errno(error, fmt::format("make this user's secret in {}", kSecretFolder));
  }
  Result<std::string> secret =
      write_all(file.get(), draft, fmt::format("{:02x}", fmt::join(bytes, ""))).and_then([&] {
        return publish_user_secret(draft);
      });
  unlink(draft.c_str());
  return secret;
}

}  // namespace

Result<std::string> user_secret() {
  Result<std::string> found = find_user_secret();
  return found == "" ? make_user_secret() : found;
}

}  // namespace npukit::store
