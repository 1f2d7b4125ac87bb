#include <utility>

#include "base/errors.h"
#include "base/log.h"
#include "base/span.h"
#include "npukit/profile.h"

namespace npukit::profile {

SpanTrace::SpanTrace(std::filesystem::path file) : file_(std::move(file)) {}

SpanTrace::SpanTrace(SpanTrace&& other) noexcept : file_(std::exchange(other.file_, {})) {}

Result<SpanTrace> SpanTrace::start(const std::filesystem::path& file) {
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(file, error);
  if (!std::filesystem::is_directory(absolute.parent_path(), error)) {
    return fail(ErrorCode::NotFound, "there is no folder for the trace '{}'", file.native());
  }
  NPUKIT_TRY(start_span_trace());
  return SpanTrace(std::move(absolute));
}

SpanTrace::~SpanTrace() {
  if (const Status written = finish(); !written) {
    write_log(LogLevel::Warning, written.error().message);
  }
}

Status SpanTrace::finish() {
  return file_.empty() ? Status() : finish_span_trace(std::exchange(file_, {}));
}

}  // namespace npukit::profile
