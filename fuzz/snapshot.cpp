// A snapshot as a pickle or JSON, plain or gzipped, and all that the commands then do with it.
#include "npukit/snapshot.h"

#include <unistd.h>

#include <algorithm>

#include "harness.h"
#include "snapshot/write/formats.h"

namespace npukit::fuzz {
namespace {

// Mutated files seldom have events that refer to one another. So after an 'H', which no snapshot
// begins with, every four bytes stand for a segment, a block or an event among a few addresses.
std::string history_from(std::string_view codes) {
  constexpr std::array<std::int64_t, 8> kUnits = {1,       512,     1 << 19,   1 << 20,
                                                  2 << 20, 5 << 22, 1LL << 32, 1LL << 52};
  constexpr std::array kStates = {"active_allocated", "active_pending_free", "inactive"};
  const auto amount = [&](std::uint64_t code) { return kUnits[code % 8] * (code / 8 % 16); };
  std::string segments;
  std::string events;
  const auto append = [](std::string& list, const std::string& item) {
    list += (list.empty() || list.back() == '[' ? "" : ",") + item;
  };
  while (codes.size() >= 4) {
    const auto kind = take_number(codes, 1) % 16;
    const auto flags = take_number(codes, 1);
    const auto address = amount(take_number(codes, 1));
    const auto size = amount(take_number(codes, 1));
    const std::string shared = fmt::format(
        R"("stream":{},"frames":[{{"filename":"a.py","line":{}}}])", flags % 2, flags / 2 % 4);
    if (kind < 13) {
      append(events, fmt::format(R"({{"action":"{}","addr":{},"size":{},"device_free":{},{}}})",
                                 name_of(static_cast<snapshot::Action>(kind)), address, size,
                                 address, shared));
    } else if (kind == 13) {
      if (!segments.empty()) segments += "]}";
      append(segments, fmt::format(R"({{"address":{},"total_size":{},"is_expandable":{},)"
                                   R"("segment_pool_id":[0,{}],{},"blocks":[)",
                                   address, size, flags / 8 % 2, flags / 16 % 2, shared));
    } else if (!segments.empty()) {
      append(segments, fmt::format(R"({{"address":{},"size":{},"state":"{}",{}}})", address, size,
                                   kStates[flags / 8 % 3], shared));
    }
  }
  if (!segments.empty()) segments += "]}";
  return fmt::format(R"({{"segments":[{}],"device_traces":[[{}]]}})", segments, events);
}

template <typename Write>
std::string output_of(Write write) {
  const Source file = Source::file("");
  OutputFile output("", "", FileDescriptor(dup(file.descriptor())), true);
  write(output);
  require(output.finish().has_value());
  return read_file(file.path()).value();
}

void analyse(const snapshot::History& history, const snapshot::OwnFrames& own) {
  using namespace snapshot;
  const DeviceSnapshot middle = state_at(history, history.end() / 2);
  find_inconsistencies(*history.device);
  diagnose_request(history, own, 3 << 20);
  memory_in(history, find_steps(history).spans);
  memory_in(history, find_annotations(history));
  for (const auto grouping :
       {Grouping::Stack, Grouping::Frame, Grouping::Stream, Grouping::Pool, Grouping::Category}) {
    changes(middle, own, *history.device, own, grouping);
  }
  const Subject subject{*history.file, {&history, 1}, own};
  output_of([&](OutputFile& output) {
    write_report(output, subject, "title", std::nullopt);
    write_events_csv(output, subject, true);
    write_blocks_csv(output, subject, false);
    write_perfetto(output, subject);
    write_folded(output, middle, own, "root");
  });
}

void check_slice(const snapshot::History& history, snapshot::Encoding encoding) {
  const auto slice = snapshot::parse(output_of([&](OutputFile& output) {
    write_slice(output, encoding, history, *history.device, 0, history.end());
  }));
  require(slice && slice->devices.size() == 1);
  const snapshot::History again(*slice, slice->devices[0]);
  require(again.end() == history.end() && again.at_end == history.at_end);
}

}  // namespace

void fuzz_snapshot(std::string_view input) {
  const bool is_coded = input.starts_with('H');
  const auto file = snapshot::parse(is_coded ? history_from(input.substr(1)) : input);
  if (!is_coded && input.size() <= Source::kMaxPipeBytes) {
    const auto piped = snapshot::load(Source::pipe(input).path());
    require(piped.has_value() == file.has_value());
    require(!file || std::ranges::equal(file->devices, piped->devices, [](auto& one, auto& other) {
      return one.segments == other.segments && one.trace_entries == other.trace_entries;
    }));
  }
  if (!file) return require(file.error().code == ErrorCode::Corrupt);
  if (file->host) {
    const snapshot::History host(*file, *file->host);
    find_leaks(host);
    state_at(host, host.end() / 2);
  }
  if (file->devices.empty()) return;
  const snapshot::History history(*file, file->devices.back());
  analyse(history, snapshot::OwnFrames(file->tables.stacks));
  check_slice(history,
              input.size() % 2 == 0 ? snapshot::Encoding::Pickle : snapshot::Encoding::Json);
}

}  // namespace npukit::fuzz
