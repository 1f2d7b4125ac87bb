#include "profile/read/timeline.h"

#include "base/errors.h"
#include "base/text.h"
#include "profile/read/json_input.h"
#include "profile/read/text_input.h"

namespace npukit::profile {
namespace {

class EventBuilder final : public JsonHandler {
 public:
  explicit EventBuilder(const std::function<void(const Event&)>& visit) : visit_(visit) {}

  bool key(std::string& name) override {
    key_ = name;
    has_key_ = true;
    return true;
  }

  std::size_t events = 0;
  bool found_list = false;

 private:
  // 1 among an event's members, more below them, and less outside events.
  [[nodiscard]] int level() const { return list_depth_ == 0 ? -1 : depth() - list_depth_; }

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
    if (time ? std::abs(*time) <= kMaxTime : clean_text(text) == kUnknown) return true;
    problem = fmt::format("has '{}' as the '{}' of event {}, which is no time in microseconds",
                          excerpt(text), key_, events + 1);
    return false;
  }

  bool value(const std::string& text, bool is_string) override {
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
      if (key_ == "OP Type") event_.op_type = text;
      if (key_ == "Input Shapes") event_.shapes = text;
      if (key_ == "wait_ns") event_.listed_wait = text;
      if (key_ == "transit_ns") event_.listed_transit = text;
    }
    begin_member();
    if (is_string) {
      append_quoted(event_.others, text);
    } else {
      event_.others += text;
    }
    return true;
  }

  bool open(char bracket) override {
    if (level() >= 1) {
      begin_member();
      event_.others += bracket;
    } else if (level() == 0 && bracket == '[') {
      problem = "is not a Chrome trace: it has a list where an event should be";
    } else if (bracket == '[' && (depth() == 0 || (depth() == 1 && key_ == "traceEvents"))) {
      list_depth_ = depth() + 1;
      found_list = true;
    }
    return problem.empty();
  }

  bool close(char bracket) override {
    if (level() > 1) event_.others += bracket;
    if (level() == 1) {
      visit_(event_);
      event_ = {};
      ++events;
    }
    if (level() == 0) list_depth_ = 0;
    return true;
  }

  const std::function<void(const Event&)>& visit_;
  Event event_;
  std::string key_;
  bool has_key_ = false;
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

Status read_events(const File& file, Notes& notes, const std::function<void(const Event&)>& visit) {
  const std::string& path = file.path.native();
  EventBuilder builder(visit);
  NPUKIT_ASSIGN(const bool is_whole, parse_json(file, builder));
  if (!builder.found_list) {
    return fail(ErrorCode::InvalidArgument, "{} is not a timeline: it has no list of events", path);
  }
  if (!is_whole) {
    notes.missing(
        fmt::format("{} is cut off after {} events: the rest are missing", path, builder.events));
  }
  return {};
}

}  // namespace npukit::profile
