#include "profile/read/json_input.h"

#include <istream>

#include "base/errors.h"
#include "base/size.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

class InputBuffer final : public std::streambuf {
 public:
  explicit InputBuffer(TextReader input) : input_(std::move(input)), buffer_(256 * kKiB) {}

  Status status;
  bool exhausted = false;

 private:
  int_type underflow() override {
    const auto count = input_.read(buffer_);
    if (!count) status = Failure(count.error());
    exhausted = count.value_or(0) == 0;
    if (exhausted) return traits_type::eof();
    setg(buffer_.data(), buffer_.data(), buffer_.data() + *count);
    return traits_type::to_int_type(buffer_.front());
  }

  TextReader input_;
  std::vector<char> buffer_;
};

}  // namespace

bool JsonHandler::parse_error(std::size_t byte, const std::string& /*token*/,
                              const nlohmann::json::exception& error) {
  const std::string_view words = error.what();
  problem = fmt::format("is not valid JSON at byte {}: {}", byte,
                        excerpt(words.substr(words.find(": ") + 2)));
  return false;
}

bool JsonHandler::enter(char bracket) {
  if (!open(bracket)) return false;
  if (++depth_ > kMaxDepth) problem = fmt::format("is nested over {} deep", kMaxDepth);
  return problem.empty();
}

bool JsonHandler::leave(char bracket) {
  const bool goes_on = close(bracket);
  --depth_;
  return goes_on;
}

Result<bool> parse_json(const File& file, JsonHandler& handler) {
  const std::string& path = file.path.native();
  NPUKIT_ASSIGN(TextReader input, open_text(file));
  InputBuffer buffer(std::move(input));
  std::istream stream(&buffer);
  if ((stream >> std::ws).eof()) {
    NPUKIT_TRY(buffer.status);
    return fail(ErrorCode::NotFound, "{} is empty", path);
  }
  const bool parsed =
      nlohmann::json::sax_parse(stream, &handler, nlohmann::json::input_format_t::json,
                                /*strict=*/true, /*ignore_comments=*/true);
  NPUKIT_TRY(buffer.status);
  if (!parsed && !buffer.exhausted) return fail(ErrorCode::Corrupt, "{} {}", path, handler.problem);
  return parsed;
}

}  // namespace npukit::profile
