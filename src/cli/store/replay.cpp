#include "store/tools/replay/replay.h"

#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/terminal.h"
#include "store/tools/replay/trace.h"

namespace npukit::cli {
namespace {

struct ReplayArguments {
  std::string trace;
  std::string encoding;
  std::vector<std::uint64_t> blocks;
  std::uint64_t block_size = 4 * kKiB;
  NamespaceName space;
};

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

Json to_json(const ReplayArguments& arguments, const std::vector<store::ReplayResult>& results) {
  Json runs = Json::array();
  for (const store::ReplayResult& result : results) {
    runs.push_back({{"capacity_blocks", arguments.blocks[runs.size()]},
                    {"block_size", arguments.block_size},
                    {"requests", result.requests},
                    {"blocks", result.blocks},
                    {"hit_blocks", result.hit_blocks},
                    {"corrupt_blocks", result.corrupt_blocks},
                    {"hit_rate", share(result.hit_blocks, result.blocks)},
                    {"lru_hit_blocks", result.lru_hit_blocks},
                    {"lru_hit_rate", share(result.lru_hit_blocks, result.blocks)},
                    {"clairvoyant_hit_blocks", result.clairvoyant_hit_blocks},
                    {"clairvoyant_hit_rate", share(result.clairvoyant_hit_blocks, result.blocks)},
                    {"seconds", result.seconds}});
  }
  return runs.size() == 1 ? runs.front() : Json{{"runs", runs}};
}

void print(const ReplayArguments& arguments, const std::vector<store::ReplayResult>& results) {
  fmt::print("{}, {}\n\n", counted(results[0].requests, "request"),
             counted(results[0].blocks, "block reference"));
  Table rows = {{"Blocks", "Memory", "Hit rate", "LRU", "Clairvoyant", "Corrupt"}};
  for (const store::ReplayResult& result : results) {
    const std::uint64_t blocks = arguments.blocks[rows.size() - 1];
    const auto percent = [&](std::uint64_t hits) {
      return fmt::format("{:.1f}%", 100 * share(hits, result.blocks));
    };
    rows.push_back({std::to_string(blocks), format_size(blocks * arguments.block_size),
                    percent(result.hit_blocks), percent(result.lru_hit_blocks),
                    percent(result.clairvoyant_hit_blocks), std::to_string(result.corrupt_blocks)});
  }
  print_table(rows);
}

Result<ExitStatus> run_replay(const ReplayArguments& arguments, bool json) {
  const Result<store::Trace> trace = while_showing(
      "Reading", [&] { return store::read_trace(arguments.trace, arguments.encoding); });
  // A bad line is not the command line's fault.
  if (!trace) return Failure(Error{ErrorCode::Corrupt, trace.error().message});
  std::vector<store::ReplayResult> results;
  bool corrupt = false;
  for (const std::uint64_t blocks : arguments.blocks) {
    Progress progress("Replaying with a capacity of " + counted(blocks, "block"));
    const auto show = [&](std::size_t done) { progress.update(done, trace->size()); };
    show(0);
    NPUKIT_ASSIGN(const store::ReplayResult result,
                  store::replay(*trace, {blocks, arguments.block_size, show, arguments.space}));
    corrupt = corrupt || result.corrupt_blocks != 0;
    results.push_back(result);
  }
  json ? print_json(to_json(arguments, results)) : print(arguments, results);
  return corrupt ? ExitStatus::CheckFailed : ExitStatus::Done;
}

}  // namespace

void add_replay(Command store) {
  const auto arguments = std::make_shared<ReplayArguments>();
  in_namespace(
      store.command("replay", "Find the hit rate of a request trace at several cache sizes",
                    "npukit store replay trace.jsonl --blocks 2000,10000 --block-size 4K"),
      arguments->space)
      .text("TRACE", arguments->trace,
            "Mooncake's JSONL, which may be gzipped, or - for standard input", Need::Required)
      .counts("--blocks", arguments->blocks,
              "Capacity in blocks: one run for each number, with commas or spaces between",
              Need::Required)
      .size("--block-size", arguments->block_size, "Bytes in a block (default: 4K)")
      .encoding(arguments->encoding)
      .blames_arguments()
      .runs(with(arguments, run_replay));
}

}  // namespace npukit::cli
