#include "profile/read/text_input.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/errors.h"
#include "base/escape.h"
#include "base/file.h"

namespace npukit::profile {
namespace {

struct Signature {
  std::string_view bytes;
  const char* meaning;
};

constexpr std::array kNotText{
    Signature{"PK\x03\x04", "a workbook or a ZIP archive: save it as CSV, or unpack it"},
    Signature{"\xD0\xCF\x11\xE0", "an Excel workbook: save it as CSV"},
    Signature{"\x1F\x8B", "compressed with gzip: unpack it"},
    Signature{"SQLite format", "a database, not text"}};

Status refuse_archive(const std::string& path, std::string_view start) {
  for (const auto& [bytes, meaning] : kNotText) {
    if (start.starts_with(bytes))
      return fail(ErrorCode::InvalidArgument, "{} is {}", path, meaning);
  }
  return {};
}

}  // namespace

Result<TextReader> open_text(const File& file) {
  const std::string& path = file.path.native();
  FileDescriptor opened(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !opened) return fail_errno(error, "open " + path);
  const auto bytes = [path, descriptor = std::make_shared<FileDescriptor>(std::move(opened)),
                      is_first = true](std::span<char> room) mutable -> Result<std::size_t> {
    NPUKIT_ASSIGN(const std::size_t count, read_fully(descriptor->get(), path, room));
    if (std::exchange(is_first, false)) NPUKIT_TRY(refuse_archive(path, {room.data(), count}));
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
