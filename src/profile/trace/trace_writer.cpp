#include "profile/trace/trace_writer.h"

#include <fmt/core.h>

#include <utility>

#include "base/file.h"
#include "base/size.h"
#include "base/text.h"

namespace npukit::profile {

TraceWriter::TraceWriter(int descriptor, std::string name, Nanoseconds origin)
    : descriptor_(descriptor),
      name_(std::move(name)),
      origin_(origin),
      text_(R"({"displayTimeUnit":"ns","traceEvents":[)") {}

void TraceWriter::begin_event() {
  if (text_.size() >= 256 * kKiB) {
    if (status_) status_ = write_all(descriptor_, name_, text_);
    text_.clear();
  }
  text_ += std::exchange(any_event_, true) ? ",\n{" : "\n{";
}

void TraceWriter::append_name(const char* kind, std::size_t process, std::size_t thread,
                              std::string_view name) {
  begin_event();
  text_ += fmt::format(R"("ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":)", kind, process,
                       thread);
  append_quoted(text_, name);
  text_ += "}}";
}

void TraceWriter::name_tracks() {
  for (const auto& [old_id, process] : processes_) {
    append_name("process_name", process.id, process.id, label_ + process.name);
  }
  std::string name;  // Of lane 0, which comes just before its thread's other lanes.
  for (const auto& [key, thread] : threads_) {
    const auto& [process, old_id, lane] = key;
    if (lane == 0) name = thread.name;
    append_name("thread_name", process, thread.id,
                lane == 0 ? name : fmt::format("{} ({})", name, lane + 1));
  }
  processes_.clear();
  threads_.clear();
  flows_.clear();
}

void TraceWriter::begin_source(std::string label) {
  name_tracks();
  label_ = std::move(label);
}

void TraceWriter::add(const Event& event, std::size_t lane) {
  Track& process = processes_[event.process];
  if (process.id == 0) {
    const std::uint64_t device =
        parse_integer<std::uint64_t>(event.process).value_or(0) & kDeviceBits;
    process = {new_track() | device, "Process " + event.process};
  }
  const bool is_metadata = event.phase == "M";
  if (is_metadata && event.name == "process_name") {
    process.name = event.given_name;
    return;
  }
  std::size_t thread_id = process.id;
  if (event.phase != "C" && !(is_metadata && event.name.starts_with("process_"))) {
    Track& thread = threads_[{process.id, event.thread, lane}];
    if (thread.id == 0) thread = {new_track(), "Thread " + event.thread};
    if (is_metadata && event.name == "thread_name") {
      thread.name = event.given_name;
      return;
    }
    thread_id = thread.id;
  }

  begin_event();
  text_ += R"("ph":)";
  append_quoted(text_, event.phase);
  text_ += R"(,"name":)";
  append_quoted(text_, event.name);
  if (!event.category.empty()) {
    text_ += R"(,"cat":)";
    append_quoted(text_, event.category);
  }
  text_ += fmt::format(R"(,"pid":{},"tid":{})", process.id, thread_id);
  if (event.start && !is_metadata) {
    text_.append(R"(,"ts":)").append(as_microseconds(*event.start - origin_));
  }
  if (event.duration) text_.append(R"(,"dur":)").append(as_microseconds(*event.duration));
  if (!event.id.empty()) {
    std::size_t& flow = flows_[{event.category, event.id}];
    if (flow == 0) flow = ++last_flow_;
    text_ += fmt::format(R"(,"id":{})", flow);
  }
  text_ += event.others;
  text_ += '}';
}

Status TraceWriter::finish() {
  name_tracks();
  text_ += "\n]}\n";
  return status_ ? write_all(descriptor_, name_, text_) : status_;
}

}  // namespace npukit::profile
