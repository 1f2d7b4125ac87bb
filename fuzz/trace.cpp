// The request traces that `npukit store replay` reads.
#include "store/tools/replay/trace.h"

#include <algorithm>

#include "harness.h"
#include "store/tools/replay/line_reader.h"

namespace npukit::fuzz {
namespace {

// A limit that short inputs reach. An error is the last line.
std::vector<std::string> short_lines_of(const Source& source) {
  store::LineReader reader(source.descriptor(), "trace", 100);
  std::vector<std::string> lines;
  for (;;) {
    const auto line = reader.next();
    if (!line) lines.push_back(line.error().message);
    if (!line || !*line) return lines;
    lines.emplace_back(**line);
  }
}

}  // namespace

void fuzz_trace(std::string_view input) {
  input = input.substr(0, Source::kMaxPipeBytes);
  require(short_lines_of(Source::file(input)) == short_lines_of(Source::pipe(input)));

  const auto trace = store::read_trace(Source::file(input).path());
  const auto piped = store::read_trace(Source::pipe(input).path());
  require(trace.has_value() == piped.has_value());
  if (!trace) {
    const ErrorCode code = trace.error().code;
    const bool is_gzip = input.starts_with("\x1f\x8b");
    return require(code == ErrorCode::InvalidArgument || (is_gzip && code == ErrorCode::Corrupt));
  }
  require(trace->size() == piped->size());
  std::size_t seen = 0;
  for (std::size_t request = 0; request < trace->size(); ++request) {
    require(std::ranges::equal((*trace)[request], (*piped)[request]));
    for (const store::BlockId id : (*trace)[request]) {
      require(id <= seen);
      if (id == seen) ++seen;
    }
  }
  require(seen == trace->distinct_blocks());
}

}  // namespace npukit::fuzz
