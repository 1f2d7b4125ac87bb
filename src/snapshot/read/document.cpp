#include "snapshot/read/document.h"

#include <cmath>
#include <limits>

#include "base/size.h"

namespace npukit::snapshot {
namespace {

// The first texts are the action names, then these keys, so that both compare as numbers.
constexpr std::size_t kActions = static_cast<std::size_t>(Action::Unknown) + 1;
enum Key : std::size_t {
  kAction = kActions,
  kAddr,
  kSize,
  kStream,
  kFrames,
  kDeviceFree,
  kTime,
  kPool,
  kContext,
  kMetadata,
  kCategory,
  kFilename,
  kLine,
  kName,
  kKeysEnd
};
constexpr std::array<std::string_view, kKeysEnd - kActions> kKeyNames = {
    "action",        "addr",     "size",
    "stream",        "frames",   "device_free",
    "time_us",       "pool_id",  "compile_context",
    "user_metadata", "category", "filename",
    "line",          "name"};

// About what a heap block and its entry in a table cost beside their content.
constexpr std::size_t kEntryBytes = 96;
constexpr std::size_t kMaxFrames = 1 << 16;
constexpr std::size_t kMaxExtraFields = 256;
constexpr std::size_t kMaxKeptText = std::size_t{1} << 30;
constexpr std::size_t kLongText = 64 << 10;
constexpr std::size_t kMaxLongText = 128 << 20;

}  // namespace

Document::Document(std::uint64_t max_memory) : max_memory_(UINT64_MAX) {
  for (std::size_t i = 0; i < kActions; ++i) text(name_of(static_cast<Action>(i)));
  for (const std::string_view key : kKeyNames) text(key);
  memory_ = 0;
  max_memory_ = max_memory;
}

void Document::refuse_as_too_large() const {
  refuse("has records that need more than {} of memory, the limit for a gzipped snapshot. {}",
         format_size(max_memory_), kHowToRaiseLimit);
}

void Document::grow(std::vector<Value>& values, std::size_t more) {
  const std::size_t capacity = std::max(values.size() + more, 2 * values.capacity());
  charge((capacity - values.capacity()) * sizeof(Value));
  values.reserve(capacity);
}

Value Document::wide(Kind kind, std::uint64_t bits) {
  charge(2 * sizeof bits);
  wide_.push_back(bits);
  return {kind, wide_.size() - 1};
}

Value Document::unsigned_integer(std::uint64_t number) {
  return number >> 63 ? wide(Kind::WideUnsigned, number)
                      : integer(static_cast<std::int64_t>(number));
}

Value Document::text(std::string_view content) {
  auto found = text_numbers_.find(content);
  if (found == text_numbers_.end()) {
    charge(content.size() + kEntryBytes);
    const std::string& kept = texts_.emplace_back(content);
    found = text_numbers_.emplace(kept, texts_.size() - 1).first;
  }
  return {Kind::Text, found->second};
}

Value Document::container(Kind kind, std::vector<Value>&& items) {
  if (items.empty()) return {kind, 0};
  if (const Value value = packed(kind, items)) return value;
  std::size_t depth = 0;
  for (const Value item : items) {
    if (item.kind() == Kind::List || item.kind() == Kind::Map)
      depth = std::max(depth, nodes_[item.index()].depth);
  }
  if (depth >= kMaxDepth)
    throw BadValue(fmt::format("is nested more than {} levels deep", kMaxDepth));
  charge(kEntryBytes);
  nodes_.push_back({std::move(items), depth + 1});
  return {kind, nodes_.size() - 1};
}

Value Document::as_stack(std::span<const Value> items) {
  if (items.empty() || items.front().kind() != Kind::Frame) return {};
  if (items.size() > kMaxFrames)
    throw BadValue(fmt::format("has a stack of more than {} frames", kMaxFrames));
  frame_ids_.resize(items.size());
  unsigned strangers = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    strangers |= static_cast<unsigned>(items[i].kind()) ^ static_cast<unsigned>(Kind::Frame);
    frame_ids_[i] = static_cast<FrameId>(items[i].index());
  }
  if (strangers != 0) return {};
  const std::size_t known = tables.stacks.size();
  const StackId stack = tables.stacks.add_stack(frame_ids_);
  if (stack == known) charge(frame_ids_.size() * sizeof(FrameId) + kEntryBytes);
  return {Kind::Stack, stack};
}

Value Document::as_record(std::span<const Value> items) {
  for (std::size_t i = 0; i < items.size(); i += 2) {
    if (items[i] == Value(Kind::Text, +kAction) && items[i + 1].kind() == Kind::Text) {
      charge(sizeof(TraceEntry));
      events.push_back(event_from(items));
      return {Kind::Event, events.size() - 1};
    }
    if (items[i] == Value(Kind::Text, +kFilename) || items[i] == Value(Kind::Text, +kLine))
      return as_frame(items);
  }
  return {};
}

std::string_view Document::text_to_copy(Value value) {
  const std::string_view content = text_of(value);
  if (content.size() > kLongText) long_text_bytes_ += content.size();
  if (long_text_bytes_ > kMaxLongText)
    throw BadValue("repeats strings of more than 64 KiB until they fill more than 128 MiB");
  return content;
}

void Document::count_kept_text(std::size_t bytes) {
  charge(bytes + 3 * kEntryBytes);
  kept_text_bytes_ += bytes;
  if (kept_text_bytes_ > kMaxKeptText)
    throw BadValue("has more than 1 GiB of text in its distinct frames and events");
}

Value Document::as_frame(std::span<const Value> items) {
  Frame frame;
  for (std::size_t i = 0; i < items.size(); i += 2) {
    const std::string_view key = text_of(items[i]);
    const Value value = items[i + 1];
    if (key == "filename") frame.filename = text_to_copy(value);
    if (key == "name") frame.name = text_to_copy(value);
    if (key == "line") {
      frame.line = integer_of(value, key, -1);
      frame.unsigned_line = value.kind() == Kind::WideUnsigned;
    }
    if (key.starts_with("fx_") && value.kind() == Kind::Text) {
      frame.extra.emplace(text_to_copy(items[i]), text_to_copy(value));
      if (frame.extra.size() > kMaxExtraFields)
        throw BadValue(fmt::format("has a frame with more than {} fx_ fields", kMaxExtraFields));
    }
    if (key == "segments") return {};  // A snapshot that also notes its own file name.
  }
  const std::size_t extras = frame.extra.size();
  std::size_t bytes = frame.filename.size() + frame.name.size();
  for (const auto& [key, value] : frame.extra) bytes += key.size() + value.size();
  const std::size_t known = tables.stacks.frames().size();
  const FrameId id = tables.stacks.add_frame(std::move(frame));
  if (id == known) {
    charge(extras * kEntryBytes);
    count_kept_text(bytes);
  }
  return {Kind::Frame, id};
}

TraceEntry Document::event_from(std::span<const Value> items) {
  std::array<Value, kKeysEnd - kActions> values{};
  for (std::size_t i = 0; i < items.size(); i += 2) {
    const std::size_t place = items[i].index() - kActions;
    if (items[i].kind() == Kind::Text && place < values.size()) values[place] = items[i + 1];
  }
  const auto given = [&](Key key) { return values[key - kActions]; };
  const Value name = given(kAction);
  const bool known = name.kind() == Kind::Text && name.index() < kActions;
  const Action action = known ? static_cast<Action>(name.index()) : Action::Unknown;
  TraceEntry event{.addr = address_of(given(kAddr), action == Action::Oom ? -1 : 0),
                   .size = action == Action::Oom ? failed_request_of(given(kSize))
                                                 : size_of(given(kSize), "size", 0),
                   .stream = integer_of(given(kStream), "stream", 0),
                   .device_free = size_of(given(kDeviceFree), "device_free", -1),
                   .time_us = integer_of(given(kTime), "time_us", -1),
                   .frames = stack_of(given(kFrames)),
                   .action = action};
  if (!known || given(kContext) || given(kMetadata) || given(kCategory) || given(kPool)) {
    event.details =
        details_for({known ? Value() : name, given(kContext), given(kMetadata), given(kCategory),
                     given(kPool) ? std::optional(pool_of(given(kPool))) : std::nullopt});
  }
  return event;
}

std::uint32_t Document::details_for(const DetailsKey& key) {
  const auto [entry, added] = details_.try_emplace(key, tables.details.size());
  if (added) {
    const auto& [action, context, metadata, category, pool] = key;
    count_kept_text(text_of(action).size() + text_of(context).size() + text_of(metadata).size() +
                    text_of(category).size());
    EventDetails& details = tables.details.emplace_back();
    details.action = text_to_copy(action);
    details.pool_id = pool;
    if (context) details.compile_context = text_to_copy(context);
    if (metadata) details.user_metadata = text_to_copy(metadata);
    if (category) details.category = text_to_copy(category);
  }
  return entry->second;
}

std::span<const Value> Document::items(Value value) const {
  return nodes_[value.kind() == Kind::List || value.kind() == Kind::Map ? value.index() : 0].items;
}

Value Document::field(Value map, std::string_view key) const {
  if (map.kind() != Kind::Map) return {};
  const auto pairs = items(map);
  for (std::size_t i = pairs.size(); i > 0; i -= 2) {
    if (text_of(pairs[i - 2]) == key) return pairs[i - 1];
  }
  return {};
}

std::string_view Document::text_of(Value value) const {
  return value.kind() == Kind::Text ? std::string_view(texts_[value.index()]) : std::string_view();
}

std::int64_t Document::wide_integer_of(Value value, std::string_view name) const {
  if (value.kind() == Kind::WideInt || value.kind() == Kind::WideUnsigned) {
    return static_cast<std::int64_t>(wide_[value.index()]);
  }
  if (value.kind() == Kind::Float) {  // Some JSON tools write 512 as 512.0.
    const double number = real_of(value);
    if (std::abs(number) < 0x1p63 && number == std::trunc(number))
      return static_cast<std::int64_t>(number);
    // JavaScript rounds the line 2^64 - 1 up.
    if (number == 0x1p64) return -1;
  }
  throw BadValue(fmt::format("has a record whose '{}' is not a 64-bit whole number", name));
}

std::int64_t Document::size_of(Value value, std::string_view name, std::int64_t absent) const {
  const std::int64_t size = integer_of(value, name, absent);
  if ((size < 0 && size != absent) || size > kMaxBytes) {
    throw BadValue(fmt::format("has a record whose '{}' is negative or above 2^56", name));
  }
  return size;
}

// A program can ask for any size. PyTorch's C++ writer turns one of 2^63 or more negative.
std::int64_t Document::failed_request_of(Value value) const {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  if (value.kind() == Kind::Float && real_of(value) >= 0x1p63) return kLargest;
  const std::int64_t size = integer_of(value, "size", 0);
  return size < 0 ? kLargest : size;
}

std::int64_t Document::address_of(Value value, std::int64_t absent) const {
  const std::int64_t address = integer_of(value, "address", absent);
  if (address < -1 || address >> 62 > 0)
    throw BadValue("has an address that is negative or above 2^62");
  return address;
}

StackId Document::stack_of(Value value) const {
  if (value.kind() == Kind::Stack) return static_cast<StackId>(value.index());
  if (!value || value == Value(Kind::List, 0)) return kNoStack;
  throw BadValue("has a record whose 'frames' is not a list of frames");
}

PoolId Document::pool_of(Value value) const {
  if (!value) return {};
  const auto pair = items(value);
  if (pair.size() != 2) throw BadValue("has a pool id that is not a pair");
  return {integer_of(pair[0], "pool id", 0), integer_of(pair[1], "pool id", 0)};
}

}  // namespace npukit::snapshot
