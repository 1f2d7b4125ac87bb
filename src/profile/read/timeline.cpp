#include "profile/read/timeline.h"

#include <istream>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

constexpr int kMaxJsonDepth = 64;

class InputBuffer final : public std::streambuf {
 public:
  explicit InputBuffer(TextInput input) : input_(std::move(input)), buffer_(256 * kKiB) {}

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

  TextInput input_;
  std::vector<char> buffer_;
};

class EventBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit EventBuilder(const std::function<void(const Event&)>& visit) : visit_(visit) {}

  bool null() override { return value("null"); }
  bool boolean(bool truth) override { return value(truth ? "true" : "false"); }
  bool number_integer(std::int64_t number) override { return value(std::to_string(number)); }
  bool number_unsigned(std::uint64_t number) override { return value(std::to_string(number)); }
  bool number_float(double /*rounded*/, const std::string& text) override { return value(text); }
  bool string(std::string& text) override { return value(text, true); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open('{'); }
  bool start_array(std::size_t /*size*/) override { return open('['); }
  bool end_object() override { return close('}'); }
  bool end_array() override { return close(']'); }

  bool key(std::string& name) override {
    key_ = name;
    has_key_ = true;
    return true;
  }

  bool parse_error(std::size_t byte, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view words = error.what();
    problem = fmt::format("is not valid JSON at byte {}: {}", byte,
                          excerpt(words.substr(words.find(": ") + 2)));
    return false;
  }

  std::string problem;
  std::size_t events = 0;
  bool found_list = false;

 private:
  // 1 among an event's members, more below them, and less outside events.
  [[nodiscard]] int level() const { return list_depth_ == 0 ? -1 : depth_ - list_depth_; }

  void begin_member() {
    std::string& json = event_.others;
    if (level() == 1 || (json.back() != '{' && json.back() != '[')) json += ',';
    if (!std::exchange(has_key_, false)) return;
    append_quoted(json, key_);
    json += ':';
  }

  std::string* known_member() {
    if (key_ == "ph") return &event_.phase;
    if (key_ == "name") return &event_.name;
    if (key_ == "cat") return &event_.category;
    if (key_ == "pid") return &event_.process;
    if (key_ == "tid") return &event_.thread;
    return key_ == "id" ? &event_.id : nullptr;
  }

  bool take_time(const std::string& text) {
    auto& time = key_ == "ts" ? event_.start : event_.duration;
    time = parse_scaled(trim(text), kMicrosecondDigits);
    if (time ? std::abs(*time) <= INT64_MAX / 2 : clean_text(text) == kUnknown) return true;
    problem = fmt::format("has '{}' as the '{}' of event {}, which is no time in microseconds",
                          excerpt(text), key_, events + 1);
    return false;
  }

  bool value(const std::string& text, bool is_string = false) {
    if (level() < 1) return true;
    if (level() == 1) {
      if (key_ == "ts" || key_ == "dur") return take_time(text);
      if (std::string* const member = known_member()) {
        *member = text;
        return true;
      }
    } else if (level() == 2 && has_key_) {
      if (key_ == "name") event_.given_name = text;
      if (key_ == "Task Type") event_.task_type = text;
    }
    begin_member();
    if (is_string) {
      append_quoted(event_.others, text);
    } else {
      event_.others += text;
    }
    return true;
  }

  bool open(char bracket) {
    if (level() >= 1) {
      begin_member();
      event_.others += bracket;
    } else if (level() == 0 && bracket == '[') {
      problem = "is not a Chrome trace: it has a list where an event should be";
    } else if (bracket == '[' && (depth_ == 0 || (depth_ == 1 && key_ == "traceEvents"))) {
      list_depth_ = depth_ + 1;
      found_list = true;
    }
    if (++depth_ > kMaxJsonDepth) problem = fmt::format("is nested over {} deep", kMaxJsonDepth);
    return problem.empty();
  }

  bool close(char bracket) {
    if (level() > 1) event_.others += bracket;
    if (level() == 1) {
      visit_(event_);
      event_ = {};
      ++events;
    }
    if (level() == 0) list_depth_ = 0;
    --depth_;
    return true;
  }

  const std::function<void(const Event&)>& visit_;
  Event event_;
  std::string key_;
  bool has_key_ = false;
  int depth_ = 0;
  int list_depth_ = 0;
};

}  // namespace

void append_quoted(std::string& json, std::string_view text) {
  json += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
      continue;
    }
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  json += '"';
}

Status read_events(const std::string& path, Notes& notes,
                   const std::function<void(const Event&)>& visit) {
  NPUKIT_ASSIGN(TextInput input, TextInput::open(path));
  InputBuffer buffer(std::move(input));
  std::istream stream(&buffer);
  if ((stream >> std::ws).eof()) {
    NPUKIT_TRY(buffer.status);
    return fail(ErrorCode::NotFound, "{} is empty", path);
  }
  EventBuilder builder(visit);
  const bool parsed =
      nlohmann::json::sax_parse(stream, &builder, nlohmann::json::input_format_t::json,
                                /*strict=*/true, /*ignore_comments=*/true);
  NPUKIT_TRY(buffer.status);
  if (!parsed && !buffer.exhausted) return fail(ErrorCode::Corrupt, "{} {}", path, builder.problem);
  if (!builder.found_list) {
    return fail(ErrorCode::InvalidArgument, "{} is not a timeline: it has no list of events", path);
  }
  if (!parsed) {
    notes.missing(
        fmt::format("{} is cut off after {} events: the rest are missing", path, builder.events));
  }
  return {};
}

}  // namespace npukit::profile
