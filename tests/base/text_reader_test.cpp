#include "base/text_reader.h"

#include <gmock/gmock.h>

namespace npukit {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

// The text, or the error's message.
std::string decoded(std::string_view bytes, const std::string& encoding = {},
                    std::size_t buffer_bytes = 64) {
  const auto source = [&](std::span<char> room) {
    const std::size_t count = bytes.copy(room.data(), room.size());
    bytes.remove_prefix(count);
    return count;
  };
  TextReader reader(source, "file", encoding);
  std::string text;
  std::string buffer(buffer_bytes, '\0');
  while (!reader.at_end()) {
    const auto count = reader.read(buffer);
    if (!count) return count.error().message;
    EXPECT_TRUE(*count == buffer.size() || reader.at_end());
    text.append(buffer, 0, *count);
  }
  return text;
}

TEST(TextReader, ACharacterMaySpanReads) {
  const std::string text = "abcdefg\u4e2d\U0001f600z";
  const std::string wide = "\xFE\xFF\0a\0b\0c\0d\0e\0f\0g\x4e\x2d\xd8\x3d\xde\0\0z"s;
  for (std::size_t size = 4; size < 30; ++size) {
    EXPECT_EQ(decoded(text, "", size), text);
    EXPECT_EQ(decoded("\uFEFF" + text, "", size), text);
    EXPECT_EQ(decoded(wide, "", size), text);
    EXPECT_EQ(decoded("abcdefg\xd6\xd0\x94\x39\xfc\x36z", "gb18030", size), text);
  }
}

TEST(TextReader, AMarkOutranksTheNamedEncoding) {
  EXPECT_EQ(decoded("\uFEFF\u00e9", "cp1252"), "\u00e9");
  EXPECT_EQ(decoded("\xFF\xFE\xE9\0"s, "gbk"), "\u00e9");
  EXPECT_EQ(decoded("\xFF\xFE"), "");
}

TEST(TextReader, NeverGuesses) {
  EXPECT_EQ(decoded("0123456789\xE9\n", "", 4),
            "file does not decode as UTF-8 at offset 10: name its encoding, such as gbk or cp1252, "
            "with --encoding");
  EXPECT_THAT(decoded("ab\xF4\x90\x80\x80"), HasSubstr("does not decode as UTF-8"));
  EXPECT_THAT(decoded("\xFF\xFE\0\xDCx\0"s), HasSubstr("as UTF-16LE at offset 2"));
  EXPECT_THAT(decoded("x", "klingon"), HasSubstr("'klingon' is not an encoding"));
}

TEST(TextReader, MarksACharacterThatIsCutOff) { EXPECT_EQ(decoded("a\xE4\xB8"), "a\uFFFD"); }

TEST(TextReader, LeavesBytesWithNoMarkAsTheyAre) {
  EXPECT_EQ(decode_if_marked("Name:\t\xE4\xB8\n", "file"), "Name:\t\xE4\xB8\n");
  EXPECT_EQ(decode_if_marked("\xFF\xFE\x2d\x4e\x2d\x4e", "file"), "\u4e2d\u4e2d");
}

}  // namespace
}  // namespace npukit
