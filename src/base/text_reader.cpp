#include "base/text_reader.h"

#include <iconv.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/errors.h"
#include "base/escape.h"

namespace npukit {
namespace {

// The encoding that RapidJSON sees in the first bytes, or null. iconv does not look.
const char* marked_encoding(std::string_view bytes) {
  constexpr std::array kNames{"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};
  std::string start(8, ' ');  // It reads a mark and a character, even of an empty file.
  bytes.copy(start.data(), start.size());
  rapidjson::MemoryStream stream(start.data(), start.size());
  const rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> text(stream);
  return text.HasBOM() || text.GetType() != rapidjson::kUTF8 ? kNames.at(text.GetType()) : nullptr;
}

Result<std::shared_ptr<void>> open_converter(const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    return fail(ErrorCode::InvalidArgument, "'{}' is not an encoding that `iconv --list` shows",
                printable(encoding));
  }
  return std::shared_ptr<void>(converter, iconv_close);
}

// It has no early exit, so that it is vectorised.
bool is_ascii(std::string_view bytes) {
  unsigned char bits = 0;
  for (const char byte : bytes) bits |= static_cast<unsigned char>(byte);
  return bits < 0x80;
}

}  // namespace

TextReader::TextReader(Source source, std::string name, std::string encoding)
    : source_(std::move(source)),
      name_(std::move(name)),
      encoding_(encoding.empty() ? "UTF-8" : std::move(encoding)) {}

Result<std::size_t> TextReader::read(std::span<char> buffer) {
  std::span<char> space = buffer;
  while (!space.empty() && !at_end()) {
    if (next_ < text_.size()) {
      const std::size_t count = text_.copy(space.data(), space.size(), next_);
      next_ += count;
      space = space.subspan(count);
      continue;
    }
    NPUKIT_ASSIGN(const std::size_t count, source_(space));
    source_ended_ = count < space.size();
    const std::string_view bytes(space.data(), count);
    if (const char* marked = offset_ == 0 && !converter_ ? marked_encoding(bytes) : nullptr) {
      encoding_ = marked;
      is_marked_ = true;
    }
    // Profiles are gigabytes of UTF-8, which iconv would only copy, and slowly. The first bytes may
    // have a mark to remove.
    if (encoding_ == "UTF-8" && bytes_.empty() &&
        (is_ascii(bytes) || (offset_ > 0 && is_utf8(bytes)))) {
      offset_ += count;
      space = space.subspan(count);
    } else {
      NPUKIT_TRY(convert(bytes));
    }
  }
  return buffer.size() - space.size();
}

Status TextReader::convert(std::string_view bytes) {
  if (!converter_) {
    NPUKIT_ASSIGN(converter_, open_converter(encoding_));
  }
  bytes_ += bytes;
  text_.resize(4 * bytes_.size());
  char* from = bytes_.data();
  char* to = text_.data();
  std::size_t left = bytes_.size();
  std::size_t space = text_.size();
  const bool failed = iconv(converter_.get(), &from, &left, &to, &space) == SIZE_MAX;
  const bool is_invalid = failed && errno != EINVAL;
  text_.resize(text_.size() - space);
  constexpr std::string_view kMark = "\uFEFF";
  next_ = 0;
  while (offset_ == 0 && std::string_view(text_).substr(next_).starts_with(kMark)) {
    next_ += kMark.size();
  }
  offset_ += bytes_.size() - left;
  bytes_.erase(0, bytes_.size() - left);
  // glibc passes code points above Unicode's last.
  if (is_invalid || !is_utf8(text_)) return undecodable(is_invalid ? "at" : "before");
  if (source_ended_ && left > 0) text_ += "\uFFFD";
  return {};
}

Status TextReader::check_last_character() const {
  return source_ended_ && !bytes_.empty() ? undecodable("at") : Status();
}

Status TextReader::undecodable(std::string_view where) const {
  return fail(ErrorCode::InvalidArgument, "{} does not decode as {} {} offset {}{}", name_,
              encoding_, where, offset_,
              is_marked_ ? ", although it begins like it: save it as UTF-8"
                         : ": name its encoding, such as gbk or cp1252, with --encoding");
}

Result<std::size_t> read_some(int descriptor, const std::string& name, std::span<char> buffer) {
  for (;;) {
    const ssize_t count = ::read(descriptor, buffer.data(), buffer.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (const int error = errno; error != EINTR) return fail_errno(error, "read " + name);
  }
}

Result<std::size_t> read_fully(int descriptor, const std::string& name, std::span<char> buffer) {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    NPUKIT_ASSIGN(const std::size_t count, read_some(descriptor, name, buffer.subspan(filled)));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

Result<std::string> parse_encoding(const std::string& name) {
  if (!name.empty()) NPUKIT_TRY(open_converter(name));
  return name;
}

Result<std::string> decode_if_marked(std::string bytes, const std::string& name) {
  if (marked_encoding(bytes) == nullptr) return bytes;
  const auto source = [&](std::span<char> space) { return bytes.copy(space.data(), space.size()); };
  std::string text(2 * bytes.size() + 4, '\0');  // With this much space, one read takes all.
  NPUKIT_ASSIGN(const std::size_t size, TextReader(source, name).read(text));
  text.resize(size);
  return text;
}

}  // namespace npukit
