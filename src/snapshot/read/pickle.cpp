// A pickle machine for plain data only. It has no opcode that imports or calls anything.
#include <cstring>

#include "snapshot/opcodes.h"
#include "snapshot/read/document.h"

namespace npukit::snapshot {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t kBatch = 1000;  // Python fills a container in batches of this many items.
constexpr std::size_t kMaxOpen = 1 << 20;
constexpr std::size_t kMaxOperands = 1 << 26;
constexpr std::size_t kMaxMemoGap = 1 << 16;
constexpr std::size_t kUsualMemo = 1 << 22;
constexpr std::size_t kSmallFile = 1 << 16;
constexpr std::size_t kNoSlot = SIZE_MAX;

class Unpickler {
 public:
  Unpickler(Input& input, Document& document) : input_(input), document_(document) {
    // Untouched pages are free; copying to grow is not.
    if (input.peek(kSmallFile).size() >= kSmallFile) memo_.reserve(kUsualMemo);
  }

  Value run() {
    for (;;) {
      recall_run();
      const auto opcode = read<Opcode>();
      if (opcode == Opcode::Stop) return seal(pop());
      step(opcode);
    }
  }

 private:
  // A list or a dict that is still on the stack. It is sealed when it is put in another, or
  // recalled. Only a cycle can add to it after that.
  struct Open {
    Kind kind = Kind::List;
    std::size_t slot = kNoSlot;
    Value sealed;
    std::vector<Value> items;
  };

  template <typename T>
  T read() {
    T value;
    input_.take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  // Nine opcodes in ten recall a frame or a key, so runs of those get a loop of their own.
  void recall_run() {
    constexpr std::size_t kRun = 64;
    constexpr std::size_t kLongest = 5;
    const std::string_view bytes = input_.peek(kLongest * kRun);
    if (bytes.size() < kLongest * kRun) return;
    reserve_more(kRun);
    const char* at = bytes.data();
    const Value* const memo = memo_.data();
    const std::size_t slots = memo_.size();
    Value* out = stack_.data() + height_;
    const Value* const last = out + kRun;
    // A loop for each length, so that finding the next opcode never waits for reading this one.
    const auto recall_all = [&]<typename Slot>(Opcode opcode, Slot slot) {
      const Value* const first = out;
      for (; out != last && static_cast<Opcode>(*at) == opcode; at += 1 + sizeof slot) {
        std::memcpy(&slot, at + 1, sizeof slot);
        if (slot >= slots || memo[slot].kind() == Kind::Open) break;
        *out++ = memo[slot];
      }
      return out != first;
    };
    while (recall_all(Opcode::LongBinGet, std::uint32_t{}) ||
           recall_all(Opcode::BinGet, std::uint8_t{})) {
    }
    height_ = static_cast<std::size_t>(out - stack_.data());
    input_.skip(static_cast<std::size_t>(at - bytes.data()));
  }

  void step(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case Proto:
        return check_protocol(read<std::uint8_t>());
      case Framing:
        return static_cast<void>(read<std::uint64_t>());
      case Mark:
        return mark();
      case Memoize:
        return remember(memo_.size());
      case BinPut:
        return remember(read<std::uint8_t>());
      case LongBinPut:
        return remember(read<std::uint32_t>());
      case BinGet:
        return recall(read<std::uint8_t>());
      case LongBinGet:
        return recall(read<std::uint32_t>());
      case None:
        return push({});
      case True:
        return push({Kind::Bool, 1});
      case False:
        return push({Kind::Bool, 0});
      case BinInt:
        return push({Kind::Int, read<std::int32_t>()});
      case BinInt1:
        return push({Kind::Int, read<std::uint8_t>()});
      case BinInt2:
        return push({Kind::Int, read<std::uint16_t>()});
      case Long1:
        return push(read_long(read<std::uint8_t>()));
      case Long4:
        return push(read_long(read<std::uint32_t>()));
      case BinFloat:
        return push(
            document_.real(std::bit_cast<double>(__builtin_bswap64(read<std::uint64_t>()))));
      case ShortBinUnicode:
      case ShortBinString:
      case ShortBinBytes:
        return push(document_.text(read_text(read<std::uint8_t>())));
      case BinUnicode:
      case BinString:
      case BinBytes:
        return push(document_.text(read_text(read<std::uint32_t>())));
      case BinUnicode8:
      case BinBytes8:
      case ByteArray8:
        return push(document_.text(read_text(read<std::uint64_t>())));
      case EmptyList:
      case EmptySet:
        return open(Kind::List);
      case EmptyDict:
        return open(Kind::Map);
      case EmptyTuple:
        return make_tuple(height_);
      case Tuple1:
        return make_tuple(top(1));
      case Tuple2:
        return make_tuple(top(2));
      case Tuple3:
        return make_tuple(top(3));
      case Tuple:
      case FrozenSet:
        return make_tuple(unmark());
      case Append:
        return extend(Kind::List, top(1), false);
      case Appends:
      case AddItems:
        return extend(Kind::List, unmark(), true);
      case SetItem:
        return extend(Kind::Map, top(2), false);
      case SetItems:
        return extend(Kind::Map, unmark(), true);
      case Pop:
      case PopMark:
        throw BadValue("contains itself (a cycle)");  // Only cyclic tuples need these.
      case Global:
      case Inst: {
        const std::string module = read_line();
        refuse_global(module, read_line());
      }
      case StackGlobal: {
        const Value name = pop();
        refuse_global(document_.text_of(pop()), document_.text_of(name));
      }
      default:
        throw BadValue(fmt::format(
            "is damaged, or holds more than plain data: it has the pickle opcode {:#04x}",
            static_cast<unsigned>(opcode)));
    }
  }

  static void check_protocol(unsigned protocol) {
    if (protocol < 2 || protocol > 5)
      throw BadValue(fmt::format("uses pickle protocol {}, not one of 2 to 5", protocol));
  }

  [[noreturn]] static void refuse_global(std::string_view module, std::string_view name) {
    std::string global = fmt::format("{:.100}.{:.100}", module, name);
    for (char& c : global) c = c >= ' ' && c <= '~' ? c : '?';
    throw BadValue(fmt::format(
        "is {}, not a memory snapshot, and nothing in it was run: it names the global '{}'",
        module.starts_with("torch") ? "probably a model checkpoint" : "a pickle of Python objects",
        global));
  }

  std::string read_line() {
    const std::string_view bytes = input_.peek(256).substr(0, 256);
    const std::string line(bytes.substr(0, bytes.find('\n')));
    input_.skip(std::min(line.size() + 1, bytes.size()));
    return line;
  }

  std::string_view read_text(std::uint64_t length) {
    if (length > kMaxTextBytes)
      throw BadValue(
          fmt::format("declares a string of {} bytes, above the limit of 16 MiB", length));
    return input_.take(length);
  }

  Value read_long(std::size_t length) {
    const std::string_view bytes = read_text(length);
    if (bytes.empty()) return {Kind::Int, 0};
    std::uint64_t bits = 0;
    for (std::size_t i = std::min<std::size_t>(length, 8); i-- > 0;)
      bits = bits << 8 | static_cast<unsigned char>(bytes[i]);
    if (length <= 8) {
      const std::size_t spare = 64 - 8 * length;
      return document_.integer(static_cast<std::int64_t>(bits << spare) >> spare);
    }
    if (length == 9 && bytes[8] == 0) return document_.unsigned_integer(bits);
    return document_.real(std::numeric_limits<double>::infinity());  // An error only if it is used.
  }

  void reserve_more(std::size_t count) {
    if (height_ + count > stack_.size()) grow(count);
  }

  [[gnu::noinline]] void grow(std::size_t count) {
    if (height_ >= kMaxOperands) throw BadValue("has more than 2^26 items in one batch");
    const std::size_t size = std::min(2 * height_, kMaxOperands) + count;
    document_.reserve_more(stack_, size - stack_.size());
    stack_.resize(size);
  }

  void push(Value value) {
    reserve_more(1);
    stack_[height_++] = value;
  }

  // Where the top `count` operands begin.
  [[nodiscard]] std::size_t top(std::size_t count) const {
    if (height_ < count + (marks_.empty() ? 0 : marks_.back()))
      throw BadValue("is damaged: an opcode lacks its operands");
    return height_ - count;
  }

  Value pop() { return stack_[height_ = top(1)]; }

  void mark() {
    if (marks_.size() >= kMaxDepth)
      throw BadValue(fmt::format("is nested more than {} levels deep", kMaxDepth));
    marks_.push_back(height_);
  }

  std::size_t unmark() {
    if (marks_.empty()) throw BadValue("is damaged: an opcode lacks its mark");
    const std::size_t first = marks_.back();
    marks_.pop_back();
    return first;
  }

  void remember(std::size_t slot) {
    const Value value = stack_[top(1)];
    if (slot > puts_++ + kMaxMemoGap)
      throw BadValue(fmt::format("is damaged: it skips to memo slot {}", slot));
    if (slot >= memo_.size()) document_.reserve_more(memo_, slot + 1 - memo_.size());
    if (slot == memo_.size()) {
      memo_.push_back(value);
    } else {
      if (slot > memo_.size()) memo_.resize(slot + 1);
      memo_[slot] = value;
    }
    if (value.kind() == Kind::Open && std::exchange(open_[value.index()].slot, slot) != kNoSlot) {
      throw BadValue("is damaged: it memoizes one container twice");
    }
  }

  void recall(std::size_t slot) {
    if (slot >= memo_.size())
      throw BadValue(fmt::format("is damaged: memo slot {} is empty", slot));
    const Value value = memo_[slot];
    push(value.kind() == Kind::Open ? close(value) : value);
  }

  void open(Kind kind) {
    if (spare_.empty()) {
      if (open_.size() >= kMaxOpen)
        throw BadValue(fmt::format(
            "is nested more than {} levels deep, or has 2^20 unfinished containers", kMaxDepth));
      spare_.push_back(open_.size());
      open_.emplace_back();
    }
    const std::size_t index = spare_.back();
    spare_.pop_back();
    open_[index].kind = kind;
    last_opened_at_ = height_;
    push({Kind::Open, index});
  }

  Value close(Value handle) {
    Open& container = open_[handle.index()];
    if (!container.sealed)
      container.sealed = document_.container(container.kind, std::move(container.items));
    if (container.slot != kNoSlot && memo_[container.slot] == handle)
      memo_[container.slot] = container.sealed;
    return container.sealed;
  }

  // For a value that leaves the stack.
  Value seal(Value value) {
    if (value.kind() != Kind::Open) return value;
    const Value sealed = close(value);
    Open& container = open_[value.index()];
    container.slot = kNoSlot;
    container.sealed = {};
    container.items.clear();
    spare_.push_back(value.index());
    return sealed;
  }

  std::span<Value> pop_from(std::size_t first) {
    return {stack_.data() + first, std::exchange(height_, first) - first};
  }

  // For the values that pop_from has just given.
  void seal_all(std::span<Value> values) {
    if (last_opened_at_ < height_) return;
    for (Value& value : values) {
      if (value.kind() == Kind::Open) value = seal(value);
    }
  }

  void make_tuple(std::size_t first) {
    const auto items = pop_from(first);
    seal_all(items);
    const Value tuple = document_.container(Kind::List, {items.begin(), items.end()});
    document_.charge(document_.items(tuple).size_bytes());
    push(tuple);
  }

  void extend(Kind kind, std::size_t first, bool batch) {
    const auto items = pop_from(first);
    Value& target = stack_[top(1)];
    if (target.kind() != Kind::Open || open_[target.index()].kind != kind ||
        (kind == Kind::Map && items.size() % 2 != 0)) {
      throw BadValue("is damaged: it adds items to something that cannot take them");
    }
    Open& container = open_[target.index()];
    if (container.sealed) throw BadValue("contains itself (a cycle)");
    seal_all(items);
    // A short first batch is the whole container, so it can be packed straight from the stack.
    if (batch && container.items.empty() && items.size() < kBatch)
      container.sealed = document_.packed(kind, items);
    if (container.sealed) {
      target = seal(target);
    } else {
      document_.reserve_more(container.items, items.size());
      container.items.insert(container.items.end(), items.begin(), items.end());
    }
  }

  Input& input_;
  Document& document_;
  std::vector<Value> stack_;
  std::size_t height_ = 0;
  std::size_t last_opened_at_ = 0;  // No open container lies higher on the stack.
  std::vector<std::size_t> marks_;
  std::vector<Value> memo_;
  std::size_t puts_ = 0;
  std::vector<Open> open_;
  std::vector<std::size_t> spare_;
};

}  // namespace

Value read_pickle(Input& input, Document& document) { return Unpickler(input, document).run(); }

}  // namespace npukit::snapshot
