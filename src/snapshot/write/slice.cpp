// Part of a trace as a snapshot of its own. Records are encoded one at a time, each without its
// frames, which are then added from a cache: as memo references in a pickle, as text in JSON.
#include <bit>
#include <nlohmann/json.hpp>

#include "snapshot/findings.h"
#include "snapshot/opcodes.h"
#include "snapshot/write/formats.h"

namespace npukit::snapshot {
namespace {

// Protocol 2, which every reader of snapshots takes.
class PickleEncoder {
 public:
  PickleEncoder(OutputFile& output, const Stacks& stacks) : output_(output), stacks_(stacks) {
    emit(Opcode::Proto, std::uint8_t{2});
  }

  void begin_list() {
    emit(Opcode::EmptyList);
    emit(Opcode::Mark);
  }
  void end_list() { emit(Opcode::Appends); }
  void begin_dict() {
    emit(Opcode::EmptyDict);
    emit(Opcode::Mark);
  }
  void end_dict() { emit(Opcode::SetItems); }
  void finish() { emit(Opcode::Stop); }

  void key(const std::string& text) {
    shared(texts_, text, [&] {
      emit(Opcode::BinUnicode, static_cast<std::uint32_t>(text.size()));
      output_.write(text);
    });
  }

  void frames(StackId stack) {
    shared(stack_slots_, stack, [&] {
      begin_list();
      for (const FrameId id : stacks_[stack])
        shared(frame_slots_, id, [&] { value(stacks_.frames()[id].to_dict()); });
      end_list();
    });
  }

  // An array is a pool id, which PyTorch's tools want as a tuple.
  void value(const Dict& json) {
    if (json.is_object()) {
      begin_dict();
      for (const auto& field : json.items()) {
        key(field.key());
        value(field.value());
      }
      end_dict();
    } else if (json.is_array()) {
      emit(Opcode::Mark);
      for (const Dict& item : json) value(item);
      emit(Opcode::Tuple);
    } else if (json.is_string()) {
      key(json.get_ref<const std::string&>());
    } else if (json.is_number_float()) {
      emit(Opcode::BinFloat, __builtin_bswap64(std::bit_cast<std::uint64_t>(json.get<double>())));
    } else if (json.is_number()) {
      integer(json.get<std::int64_t>(), json.is_number_unsigned());
    } else {
      emit(json.is_null() ? Opcode::None : json.get<bool>() ? Opcode::True : Opcode::False);
    }
  }

 private:
  template <typename... Operands>
  void emit(Opcode opcode, Operands... operands) {
    const auto raw = [&](auto number) {
      output_.write({reinterpret_cast<const char*>(&number), sizeof number});
    };
    raw(opcode);
    (raw(operands), ...);
  }

  void integer(std::int64_t number, bool is_unsigned) {
    if (is_unsigned && number < 0)
      return emit(Opcode::Long1, std::uint8_t{9}, number, std::uint8_t{0});
    if (std::in_range<std::int32_t>(number))
      return emit(Opcode::BinInt, static_cast<std::int32_t>(number));
    emit(Opcode::Long1, std::uint8_t{8}, number);
  }

  template <typename Key, typename Write>
  void shared(std::unordered_map<Key, std::uint32_t>& slots, const Key& name, Write write) {
    if (const auto found = slots.find(name); found != slots.end()) {
      const std::uint32_t slot = found->second;
      return slot < 256 ? emit(Opcode::BinGet, static_cast<std::uint8_t>(slot))
                        : emit(Opcode::LongBinGet, slot);
    }
    write();
    slots.emplace(name, next_slot_);
    emit(Opcode::LongBinPut, next_slot_++);
  }

  OutputFile& output_;
  const Stacks& stacks_;
  std::unordered_map<std::string, std::uint32_t> texts_;
  std::unordered_map<StackId, std::uint32_t> stack_slots_;
  std::unordered_map<FrameId, std::uint32_t> frame_slots_;
  std::uint32_t next_slot_ = 0;
};

class JsonEncoder {
 public:
  JsonEncoder(OutputFile& output, const Stacks& stacks)
      : output_(output), stacks_(stacks), frame_texts_(stacks.frames().size()) {}

  void begin_list() { item("[", ""); }
  void end_list() { close("]"); }
  void begin_dict() { item("{", ""); }
  void end_dict() { close("}"); }
  void finish() { close("\n"); }
  void key(const std::string& text) { item(json_text(text), ":"); }
  void value(const Dict& json) { item(json_text(json), ","); }

  void frames(StackId stack) {
    begin_list();
    for (const FrameId id : stacks_[stack]) {
      if (frame_texts_[id].empty()) frame_texts_[id] = json_text(stacks_.frames()[id].to_dict());
      item(frame_texts_[id], ",");
    }
    end_list();
  }

 private:
  void item(std::string_view text, std::string_view separator) {
    output_.write(std::exchange(separator_, separator));
    output_.write(text);
  }
  void close(std::string_view text) {
    output_.write(text);
    separator_ = ",";
  }

  OutputFile& output_;
  const Stacks& stacks_;
  std::vector<std::string> frame_texts_;
  std::string_view separator_;
};

// Leaves the record's dict open.
template <typename Encoder, typename Record>
void begin_record(Encoder& encoder, Record record, const Tables& tables) {
  const StackId stack = std::exchange(record.frames, kNoStack);
  const Dict fields = record.to_dict(tables);
  encoder.begin_dict();
  for (const auto& field : fields.items()) {
    if (field.key() == "blocks") continue;
    encoder.key(field.key());
    field.key() == "frames" ? encoder.frames(stack) : encoder.value(field.value());
  }
}

template <typename Encoder, typename Iterator>
void write_records(Encoder& encoder, Iterator first, const Iterator& last, const Tables& tables) {
  encoder.begin_list();
  for (; first != last; ++first) {
    begin_record(encoder, *first, tables);
    encoder.end_dict();
  }
  encoder.end_list();
}

template <typename Encoder>
void encode(Encoder encoder, const History& history, const DeviceSnapshot& state, EventIndex first,
            EventIndex last) {
  encoder.begin_dict();
  encoder.key("segments");
  encoder.begin_list();
  for (Segment segment : state.segments) {
    const std::vector<Block> blocks = std::exchange(segment.blocks, {});
    begin_record(encoder, segment, history.tables());
    encoder.key("blocks");
    write_records(encoder, blocks.begin(), blocks.end(), history.tables());
    encoder.end_dict();
  }
  encoder.end_list();
  encoder.key("device_traces");
  encoder.begin_list();
  const auto events = history.device->trace_entries.begin();
  for (int device = 0; device <= state.device; ++device) {
    write_records(encoder, events + first, events + (device == state.device ? last : first),
                  history.tables());
  }
  encoder.end_list();
  if (!history.file->allocator_settings.empty()) {
    encoder.key("allocator_settings");
    encoder.value(Dict::parse(history.file->allocator_settings));
  }
  encoder.end_dict();
  encoder.finish();
}

}  // namespace

void write_slice(OutputFile& output, Encoding encoding, const History& history,
                 const DeviceSnapshot& state, EventIndex first, EventIndex last) {
  const Stacks& stacks = history.tables().stacks;
  encoding == Encoding::Pickle ? encode(PickleEncoder(output, stacks), history, state, first, last)
                               : encode(JsonEncoder(output, stacks), history, state, first, last);
}

}  // namespace npukit::snapshot
