#include "profile/read/text_input.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "base/errors.h"
#include "base/size.h"

namespace npukit::profile {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view bytes;
  const char* meaning;
};

constexpr std::array kNotText{
    Signature{"PK\x03\x04", "a workbook or a ZIP archive: save it as CSV, or unpack it"},
    Signature{"\xD0\xCF\x11\xE0", "an Excel workbook: save it as CSV"},
    Signature{"\x1F\x8B", "compressed with gzip: unpack it"},
    Signature{"SQLite format", "a database, not text"}};

constexpr std::array kByteOrderMarks{
    Signature{"\xFF\xFE\0\0"sv, "UTF-32LE"}, Signature{"\0\0\xFE\xFF"sv, "UTF-32BE"},
    Signature{"\xFF\xFE", "UTF-16LE"}, Signature{"\xFE\xFF", "UTF-16BE"}};

// Removes the mark. Null unless the encoding is a wide one.
const char* take_encoding(std::string& head) {
  for (const auto& [mark, encoding] : kByteOrderMarks) {
    if (!head.starts_with(mark)) continue;
    head.erase(0, mark.size());
    return encoding;
  }
  while (head.starts_with("\xEF\xBB\xBF")) head.erase(0, 3);
  if (head.size() < 2 || (head[0] == '\0') == (head[1] == '\0')) return nullptr;
  return head[0] == '\0' ? "UTF-16BE" : "UTF-16LE";
}

Converter converter_from(const char* encoding, const char* target = "UTF-8") {
  iconv_t converter = iconv_open(target, encoding);
  return Converter(reinterpret_cast<std::intptr_t>(converter) == -1 ? nullptr : converter);
}

std::optional<std::string> decode(std::string text, const char* encoding,
                                  const char* target = "UTF-8") {
  const Converter converter = converter_from(encoding, target);
  std::string decoded(4 * text.size(), '\0');
  char* from = text.data();
  char* to = decoded.data();
  std::size_t left = text.size();
  std::size_t room = decoded.size();
  if (!converter || iconv(converter.get(), &from, &left, &to, &room) == SIZE_MAX) return {};
  decoded.resize(decoded.size() - room);
  return decoded;
}

}  // namespace

Result<TextInput> TextInput::open(const std::string& path) {
  FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  TextInput input(path, std::move(file));
  NPUKIT_TRY(input.read_ahead());
  for (const auto& [bytes, meaning] : kNotText) {
    if (input.ahead_.starts_with(bytes)) {
      return fail(ErrorCode::InvalidArgument, "{} is {}", path, meaning);
    }
  }
  if (const char* const encoding = take_encoding(input.ahead_)) {
    input.converter_ = converter_from(encoding);
    if (!input.converter_) {
      return fail(ErrorCode::Unsupported, "{} is in {}: save it as UTF-8", path, encoding);
    }
  }
  return input;
}

Result<std::size_t> TextInput::read_raw(std::span<char> buffer) {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = ::read(file_.get(), &buffer[filled], buffer.size() - filled);
    if (count == 0) break;
    if (count > 0) {
      filled += static_cast<std::size_t>(count);
    } else if (const int error = errno; error != EINTR) {
      return fail_errno(error, "read " + path_);
    }
  }
  return filled;
}

Result<bool> TextInput::read_ahead() {
  const std::size_t kept = ahead_.size();
  ahead_.resize(kept + 16 * kKiB);
  NPUKIT_ASSIGN(const std::size_t count, read_raw(std::span(ahead_).subspan(kept)));
  ahead_.resize(kept + count);
  return count != 0;
}

Result<std::size_t> TextInput::read_converted(std::span<char> buffer) {
  char* to = buffer.data();
  std::size_t room = buffer.size();
  while (!at_end_) {
    char* from = ahead_.data();
    std::size_t left = ahead_.size();
    const int error = iconv(converter_.get(), &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    ahead_.erase(0, ahead_.size() - left);
    if (error == E2BIG) break;
    if (error == EILSEQ) return fail(ErrorCode::Corrupt, "{} is not valid Unicode text", path_);
    NPUKIT_ASSIGN(const bool more, read_ahead());
    at_end_ = !more;
  }
  return buffer.size() - room;
}

Result<std::size_t> TextInput::read(std::span<char> buffer) {
  if (converter_) return read_converted(buffer);
  const std::size_t early = ahead_.copy(buffer.data(), buffer.size());
  ahead_.erase(0, early);
  NPUKIT_ASSIGN(const std::size_t count, read_raw(buffer.subspan(early)));
  at_end_ = early + count < buffer.size();
  return early + count;
}

std::string to_utf8(std::string_view text) {
  // From UTF-8 to itself, glibc passes code points above Unicode's last.
  if (std::ranges::any_of(text, [](char c) { return (c & 0x80) != 0; }) &&
      !decode(std::string(text), "UTF-8", "UTF-16LE")) {
    for (const char* encoding : {"GBK", "GB18030", "CP1252", "ISO-8859-1"}) {
      if (auto decoded = decode(std::string(text), encoding)) return *decoded;
    }
  }
  return std::string(text);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kMaxCharacters = 120;
  std::string shown = fmt::format("{:.{}}", to_utf8(text), kMaxCharacters);
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
  return shown;
}

}  // namespace npukit::profile
