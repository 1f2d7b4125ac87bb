#include "profile/read/text_input.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.h"
#include "base/escape.h"
#include "base/file.h"
#include "base/file_kind.h"

namespace npukit::profile {

Result<TextReader> open_text(const File& file) {
  const std::string& path = file.path.native();
  FileDescriptor opened(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !opened) return fail_errno(error, "open " + path);
  const auto bytes = [path, descriptor = std::make_shared<FileDescriptor>(std::move(opened)),
                      is_first = true](std::span<char> space) mutable -> Result<std::size_t> {
    NPUKIT_ASSIGN(const std::size_t count, read_fully(descriptor->get(), path, space));
    if (!std::exchange(is_first, false)) return count;
    if (const auto kind = foreign_file_kind({space.data(), count}, false)) {
      return fail(ErrorCode::InvalidArgument, "{} is {}, not text", path, *kind);
    }
    return count;
  };
  return TextReader(bytes, path, file.encoding);
}

std::string to_utf8(std::string_view bytes) {
  return is_utf8(bytes) ? std::string(bytes) : printable(bytes);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMaxCharacters = 120;
  std::string shown = fmt::format("{:.{}}", to_utf8(text), kMaxCharacters);
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
  return shown;
}

}  // namespace npukit::profile
