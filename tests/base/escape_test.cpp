#include "base/escape.h"

#include <gtest/gtest.h>

namespace npukit::test {
namespace {

TEST(Escape, OnlyWellFormedUtf8IsValid) {
  EXPECT_TRUE(is_utf8("a\u00e9\u4e2d\U0001f600"));
  for (const char* bytes : {"\xff", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe4\xb8"}) {
    EXPECT_FALSE(is_utf8(bytes));
  }
}

TEST(Escape, PrintableTextHasNoControlsOrBadBytes) {
  EXPECT_EQ(printable("a\u4e2d\n\\\xff\u00e9\xe4\xb8"), "a\u4e2d\\x0a\\x5c\\xff\u00e9\\xe4\\xb8");
  EXPECT_EQ(printable("\xc2\x9b\u2028z"), "\\xc2\\x9b\\xe2\\x80\\xa8z");
  EXPECT_EQ(printable("a\n\t", "\n"), "a\n\\x09");
}

TEST(Escape, PercentCodingKeepsEveryByte) {
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) bytes += static_cast<char>(byte);
  const PercentDecoded decoded = percent_decode(percent_encode(bytes));
  EXPECT_EQ(decoded.bytes, bytes);
  EXPECT_FALSE(decoded.has_stray_percent);
  EXPECT_EQ(percent_encode("a b/~"), "a%20b%2F~");
}

TEST(Escape, AStrayPercentIsKeptAndReported) {
  for (const char* text : {"%", "a%4", "%4g", "%-1"}) {
    EXPECT_EQ(percent_decode(text).bytes, text);
    EXPECT_TRUE(percent_decode(text).has_stray_percent);
  }
}

}  // namespace
}  // namespace npukit::test
