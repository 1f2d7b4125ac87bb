#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/errors.h"

namespace npukit {

void FileDescriptor::close() {
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

Result<std::string> read_all(int descriptor, const std::string& name, std::size_t limit) {
  std::string content;
  std::array<char, 16384> buffer;
  while (content.size() <= limit) {
    const ssize_t count = ::read(descriptor, buffer.data(), buffer.size());
    if (count == 0) break;
    if (count > 0) {
      content.append(buffer.data(), static_cast<std::size_t>(count));
    } else if (const int error = errno; error != EINTR) {
      return fail_errno(error, "read " + name);
    }
  }
  return content;
}

Result<std::string> read_file(const std::string& path, std::size_t limit) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  return read_all(file.get(), path, limit);
}

Status write_all(int descriptor, const std::string& name, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = ::write(descriptor, content.data(), content.size());
    if (count >= 0) {
      content.remove_prefix(static_cast<std::size_t>(count));
    } else if (const int error = errno; error != EINTR) {
      return fail_errno(error, "write to " + name);
    }
  }
  return {};
}

}  // namespace npukit
