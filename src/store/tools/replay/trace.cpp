#include "store/tools/replay/trace.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <memory_resource>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/errors.h"
#include "base/file.h"
#include "base/text.h"
#include "store/tools/replay/line_reader.h"

namespace npukit::store {
namespace {

using Json = nlohmann::json;

// Picks the ids out of a line as the JSON parser walks it, and builds no document.
class RequestParser final : public nlohmann::json_sax<Json> {
 public:
  // The blocks are valid until the next call.
  Result<std::span<const BlockId>> parse(std::string_view line) {
    blocks_.clear();
    depth_ = 0;
    place_ = Place::BeforeIds;
    // The JSON parser would take a zero byte for the end of the line.
    if (line.find('\0') != std::string_view::npos) {
      return fail(ErrorCode::InvalidArgument, "not valid JSON: it has a zero byte");
    }
    if (!Json::sax_parse(line, this)) return fail(ErrorCode::InvalidArgument, "{}", problem_);
    if (place_ != Place::AfterIds) return fail(ErrorCode::InvalidArgument, "no \"hash_ids\" field");
    return blocks_;
  }

  bool number_unsigned(std::uint64_t id) override {
    return place_ == Place::InIds ? add(numbers_, id) : other_value("a number");
  }
  bool number_integer(std::int64_t id) override {
    if (place_ != Place::InIds) return other_value("a number");
    return add(id < 0 ? numbers_of_negatives_ : numbers_, static_cast<std::uint64_t>(id));
  }
  bool number_float(double /*value*/, const std::string& text) override {
    return other_value(std::string_view(text).substr(0, kQuotedBytes));
  }
  bool null() override { return other_value("null"); }
  bool boolean(bool value) override { return other_value(value ? "true" : "false"); }
  bool string(std::string& /*value*/) override { return other_value("a string"); }
  bool binary(Json::binary_t& /*value*/) override { return other_value("binary data"); }

  bool key(std::string& name) override {
    if (depth_ != 1 || name != "hash_ids") return true;
    if (place_ != Place::BeforeIds) return reject("\"hash_ids\" appears twice");
    place_ = Place::AtIds;
    return true;
  }
  bool start_object(std::size_t /*size*/) override {
    return (depth_ == 0 || other_value("an object")) && descend();
  }
  bool end_object() override {
    --depth_;
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    if (place_ != Place::AtIds) return other_value("a list") && descend();
    place_ = Place::InIds;
    return descend();
  }
  bool end_array() override {
    if (place_ == Place::InIds) place_ = Place::AfterIds;
    --depth_;
    return true;
  }

  bool parse_error(std::size_t column, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library says "... - CAUSE; last read: 'TOKEN'", and the token can be megabytes of junk.
    std::string_view cause = error.what();
    cause = cause.substr(0, std::min(cause.find("; last read"), cause.find(" parsing '")));
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find(' ') + 1);
    return reject(fmt::format("not valid JSON at column {}: {}", column, cause));
  }

 private:
  enum class Place { BeforeIds, AtIds, InIds, AfterIds };
  using Numbers = std::pmr::unordered_map<std::uint64_t, BlockId>;
  static constexpr std::size_t kQuotedBytes = 40;

  bool add(Numbers& numbers, std::uint64_t id) {
    const std::size_t next = numbers_.size() + numbers_of_negatives_.size();
    if (next == std::numeric_limits<BlockId>::max()) {
      return reject(fmt::format("the trace has reached the limit of {} distinct ids", next));
    }
    blocks_.push_back(numbers.try_emplace(id, static_cast<BlockId>(next)).first->second);
    return true;
  }

  bool other_value(std::string_view what) {
    if (depth_ == 0) return reject(fmt::format("expected one JSON object a line, found {}", what));
    if (place_ == Place::AtIds) return reject(fmt::format("\"hash_ids\" is {}, not a list", what));
    if (place_ != Place::InIds) return true;
    return reject(
        fmt::format("\"hash_ids\"[{}] is {}, not a 64-bit integer", blocks_.size(), what));
  }

  bool descend() {
    return ++depth_ <= kMaxTraceNesting ||
           reject(fmt::format("nested deeper than the limit of {} levels", kMaxTraceNesting));
  }

  bool reject(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  std::pmr::monotonic_buffer_resource memory_;
  Numbers numbers_{&memory_};
  Numbers numbers_of_negatives_{&memory_};  // -1 and 2^64 - 1 are different ids.
  std::vector<BlockId> blocks_;
  std::size_t depth_ = 0;
  Place place_ = Place::BeforeIds;
  std::string problem_;
};

Result<Trace> read_requests(int descriptor, const std::string& name, const std::string& encoding) {
  LineReader lines(descriptor, name, kMaxTraceLineBytes, encoding);
  RequestParser parser;
  Trace trace;
  for (;;) {
    NPUKIT_ASSIGN(const std::optional<std::string_view> line, lines.next());
    if (!line) break;
    if (trim(*line).empty()) continue;
    const auto blocks = parser.parse(*line);
    if (!blocks) {
      return fail(ErrorCode::InvalidArgument, "{}, line {}: {}", name, lines.line_number(),
                  blocks.error().message);
    }
    trace.add_request(*blocks);
  }
  if (trace.size() == 0) {
    return fail(ErrorCode::InvalidArgument, "{} is empty: it has no requests", name);
  }
  return trace;
}

}  // namespace

void Trace::add_request(std::span<const BlockId> blocks) {
  for (const BlockId id : blocks) {
    distinct_blocks_ = std::max(distinct_blocks_, std::size_t{id} + 1);
  }
  blocks_.insert(blocks_.end(), blocks.begin(), blocks.end());
  ends_.push_back(blocks_.size());
}

std::span<const BlockId> Trace::operator[](std::size_t request) const {
  const std::size_t start = request == 0 ? 0 : ends_[request - 1];
  return std::span(blocks_).subspan(start, ends_[request] - start);
}

Result<Trace> read_trace(const std::string& path, const std::string& encoding) {
  if (path == "-") return read_requests(STDIN_FILENO, "standard input", encoding);
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  return read_requests(file.get(), path, encoding);
}

}  // namespace npukit::store
