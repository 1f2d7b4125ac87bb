#include "base/gzip_reader.h"

#include <gtest/gtest.h>

#include "base/errors.h"
#include "support/results.h"

namespace npukit {
namespace {

// `printf 'abababababababab' | gzip -n` gives this.
constexpr std::string_view kGzipMember{
    "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\x4b\x4c\x4a\x44\x81\x00\x08\xbb\x09\x2e\x10\x00\x00"
    "\x00",
    24};

// The source gives `step` bytes at a time, as a pipe may.
Result<std::string> gunzip(std::string_view bytes, std::size_t step) {
  GzipReader reader(
      [&](std::span<char> space) {
        const std::size_t count = bytes.copy(space.data(), std::min(step, space.size()));
        bytes.remove_prefix(count);
        return count;
      },
      "the file");
  std::string text;
  for (std::string part(3, ' '); part.size() == 3; text += part) {
    NPUKIT_ASSIGN(const std::size_t count, reader.read(part));
    part.resize(count);
  }
  return text;
}

class Gzip : public testing::TestWithParam<std::size_t> {
 protected:
  static testing::AssertionResult is_refused(const std::string& bytes, std::string_view phrase) {
    return test::failed_with(gunzip(bytes, GetParam()), ErrorCode::Corrupt, phrase);
  }

  const std::string member{kGzipMember};
  const std::string zeros = std::string(5, '\0');
};
INSTANTIATE_TEST_SUITE_P(Steps, Gzip, testing::Values(1, 2, 7, 1000));

TEST_P(Gzip, JoinsMembersAndSkipsZerosAfterThem) {
  const std::string text = "abababababababab";
  EXPECT_EQ(test::must(gunzip(member, GetParam())), text);
  EXPECT_EQ(test::must(gunzip(member + member + zeros, GetParam())), text + text);
  EXPECT_EQ(test::must(gunzip(member + zeros + member, GetParam())), text + text);
}

TEST_P(Gzip, PassesOtherBytesThrough) {
  for (const std::string& bytes : {std::string(), std::string("\x1f"), "text" + member}) {
    EXPECT_EQ(test::must(gunzip(bytes, GetParam())), bytes);
  }
}

TEST_P(Gzip, RefusesWhatFollowsAMember) {
  const std::string cause = "the file has other bytes after its gzip data, from offset ";
  EXPECT_TRUE(is_refused(member + "\n", cause + std::to_string(member.size())));
  EXPECT_TRUE(is_refused(member + zeros + "text", cause + std::to_string(member.size() + 5)));
  EXPECT_TRUE(is_refused(member + "\x1f text", "damaged gzip data"));
}

TEST_P(Gzip, RefusesAMemberThatIsCutOrDamaged) {
  for (std::size_t kept = 1; kept < member.size(); ++kept) {
    EXPECT_TRUE(is_refused(member + member.substr(0, kept),
                           "gzip data ends at offset " + std::to_string(member.size() + kept)));
  }
  EXPECT_TRUE(is_refused(member.substr(0, member.size() - 5) + zeros, "damaged gzip data"));
}

}  // namespace
}  // namespace npukit
