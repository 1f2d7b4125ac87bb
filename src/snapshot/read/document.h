// The values of a pickle or a JSON file. Frames, stacks and events, which are nearly all of a
// snapshot, are recognised and packed as soon as they are complete; the rest is kept as a tree.
#pragma once

#include <bit>

#include "snapshot/read/input.h"

namespace npukit::snapshot {

inline constexpr std::size_t kMaxDepth = 64;
inline constexpr std::size_t kMaxTextBytes = 16 << 20;
inline constexpr std::int64_t kMaxBytes = std::int64_t{1} << 56;  // Of one size.

enum class Kind : std::uint8_t {
  None,
  Bool,
  Int,
  WideInt,
  WideUnsigned,
  Float,
  Text,
  List,
  Map,
  Frame,
  Stack,
  Event,
  Open,  // A container that the pickle reader may still add to.
};

// A kind, and 60 bits: the value itself, or its number among the Document's values of that kind.
class Value {
 public:
  constexpr Value() = default;
  template <std::integral Payload>
  constexpr Value(Kind kind, Payload payload)
      : bits_(static_cast<std::uint64_t>(payload) << 4 | static_cast<std::uint64_t>(kind)) {}

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(bits_ & 15); }
  [[nodiscard]] std::int64_t number() const { return static_cast<std::int64_t>(bits_) >> 4; }
  [[nodiscard]] std::size_t index() const { return bits_ >> 4; }
  explicit operator bool() const { return kind() != Kind::None; }
  auto operator<=>(const Value&) const = default;

 private:
  std::uint64_t bits_ = 0;
};

// Where it is caught, the offset is added.
struct BadValue : BadFile {
  using BadFile::BadFile;
};

class Document {
 public:
  explicit Document(std::uint64_t max_memory);

  // Counts memory that is about to be kept, and refuses the file past the limit.
  void charge(std::size_t bytes) {
    memory_ += bytes;
    if (memory_ > max_memory_) refuse_as_too_large();
  }
  // Reserves space for `more` values in a reader's own list, and charges for it.
  void reserve_more(std::vector<Value>& values, std::size_t more) {
    if (values.size() + more > values.capacity()) grow(values, more);
  }

  Value integer(std::int64_t number) {
    const Value value(Kind::Int, number);
    return value.number() == number ? value
                                    : wide(Kind::WideInt, static_cast<std::uint64_t>(number));
  }
  Value unsigned_integer(std::uint64_t number);
  Value real(double number) { return wide(Kind::Float, std::bit_cast<std::uint64_t>(number)); }
  Value text(std::string_view content);
  // A Map's items are keys and values in turn.
  Value container(Kind kind, std::vector<Value>&& items);
  // A stack, a frame or an event, or None if the items are something else.
  Value packed(Kind kind, std::span<const Value> items) {
    return kind == Kind::List ? as_stack(items) : as_record(items);
  }

  [[nodiscard]] std::span<const Value> items(Value value) const;  // Empty unless a List or a Map.
  [[nodiscard]] Value field(Value map, std::string_view key) const;
  [[nodiscard]] std::string_view text_of(Value value) const;  // Empty unless a Text.
  [[nodiscard]] double real_of(Value value) const {
    return std::bit_cast<double>(wide_[value.index()]);
  }
  // These give `absent` for None, and refuse any other type. `name` is for the message.
  [[nodiscard]] std::int64_t integer_of(Value value, std::string_view name,
                                        std::int64_t absent) const {
    if (value.kind() == Kind::Int) return value.number();
    return value ? wide_integer_of(value, name) : absent;
  }
  [[nodiscard]] std::int64_t size_of(Value value, std::string_view name, std::int64_t absent) const;
  [[nodiscard]] std::int64_t address_of(Value value, std::int64_t absent) const;
  [[nodiscard]] StackId stack_of(Value value) const;
  [[nodiscard]] PoolId pool_of(Value value) const;

  TraceEntry event_from(std::span<const Value> items);

  Tables tables;
  std::deque<TraceEntry> events;

 private:
  struct Node {
    std::vector<Value> items;
    std::size_t depth = 0;
  };
  using DetailsKey = std::tuple<Value, Value, Value, Value, std::optional<PoolId>>;

  [[noreturn]] void refuse_as_too_large() const;
  void grow(std::vector<Value>& values, std::size_t more);
  [[nodiscard]] std::int64_t failed_request_of(Value value) const;
  Value wide(Kind kind, std::uint64_t bits);
  [[nodiscard]] std::int64_t wide_integer_of(Value value, std::string_view name) const;
  Value as_stack(std::span<const Value> items);
  Value as_record(std::span<const Value> items);
  Value as_frame(std::span<const Value> items);
  std::uint32_t details_for(const DetailsKey& key);
  // Frames and events own their text, so text that many share must not multiply without bound.
  std::string_view text_to_copy(Value value);
  void count_kept_text(std::size_t bytes);

  std::uint64_t max_memory_;
  std::uint64_t memory_ = 0;
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, std::size_t> text_numbers_;
  std::vector<std::uint64_t> wide_;
  std::vector<Node> nodes_{1};  // The first is empty.
  std::map<DetailsKey, std::uint32_t> details_;
  std::vector<FrameId> frame_ids_;
  std::size_t kept_text_bytes_ = 0;
  std::size_t long_text_bytes_ = 0;
};

// Each gives the root value.
Value read_pickle(Input& input, Document& document);
Value read_json(Input& input, Document& document);

// Refuses records that expand to more than `input_bytes` could hold without sharing them.
Snapshot assemble(Document& document, Value root, std::uint64_t input_bytes);

}  // namespace npukit::snapshot
