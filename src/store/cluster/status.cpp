#include "store/cluster/status.h"

#include <unistd.h>

#include <bit>

namespace npukit {

const char* to_string(DirectoryState state) {
  constexpr std::array kNames = {"none", "waiting", "up", "down"};
  return kNames.at(static_cast<std::size_t>(state));
}

const char* to_string(DiskState state) {
  constexpr std::array kNames = {"none", "ok", "recovered", "failing", "missing"};
  // The number comes from the pool, which a later release's agent may have written.
  const auto index = static_cast<std::size_t>(state);
  return index < kNames.size() ? kNames[index] : "failing";
}

namespace store {
namespace {

using StatWords = std::array<std::uint64_t, sizeof(AgentStats) / sizeof(std::uint64_t)>;

AgentStats read_stats(const Board& board) {
  StatWords words;
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = board.agent_stats[i].load();
  return std::bit_cast<AgentStats>(words);
}

HostInfo info_of(const HostCard& card) {
  const HostFigures& figures = card.figures;
  return {.rank = card.rank,
          .name = card.name,
          .address = card.address,
          .objects = figures.objects,
          .used_bytes = figures.used_bytes,
          .capacity_bytes = figures.capacity_bytes,
          .disk_objects = figures.disk_objects,
          .disk_used_bytes = figures.disk_used_bytes,
          .disk_capacity_bytes = figures.disk_capacity_bytes};
}

}  // namespace

std::string host_name() {
  std::array<char, 64> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

void post_stats(Board& board, const AgentStats& stats) {
  const auto words = std::bit_cast<StatWords>(stats);
  for (std::size_t i = 0; i < words.size(); ++i) board.agent_stats[i].store(words[i]);
}

AgentStatus agent_status(Session& session) {
  const Board& board = session.index.board;
  const std::shared_ptr<const Surroundings> around = session.links.surroundings();
  const Notice& notice = around->notice;
  AgentStatus status{.running = session.attachment->is_alive(board.agent.load()),
                     .directory_url = notice.directory_url,
                     .problem = notice.problem,
                     .problem_code = notice.problem_code,
                     .name = notice.name.empty() ? host_name() : notice.name,
                     .address = notice.address,
                     .rank = rank_of(board),
                     .epoch = board.epoch.load(),
                     .stats = read_stats(board)};
  if (notice.directory_url.empty()) return status;
  if (!status.running) {
    status.problem = "the pool's agent has died";
    status.problem_code = ErrorCode::Unreachable;
  }
  const bool is_up = status.running && session.links.directory_is_up(Patience::Transfer);
  status.directory = !board.has(Board::kJoined) ? DirectoryState::Waiting
                     : is_up                    ? DirectoryState::Up
                                                : DirectoryState::Down;
  return status;
}

HostFigures own_figures(const Session& session) {
  const Ledger& ledger = session.index.header.ledger;
  const AgentStats stats = read_stats(session.index.board);
  return {.objects = ledger.objects.get(),
          .used_bytes = ledger.value_bytes.get(),
          .capacity_bytes = session.index.capacity(),
          .disk_objects = stats.disk_objects,
          .disk_used_bytes = stats.disk_used_bytes,
          .disk_capacity_bytes = stats.disk_capacity_bytes};
}

Result<std::vector<HostInfo>> list_hosts(Session& session) {
  const Board& board = session.index.board;
  const AgentStatus status = agent_status(session);
  std::vector<HostInfo> hosts{info_of({.rank = status.rank,
                                       .name = status.name,
                                       .address = status.address,
                                       .figures = own_figures(session)})};
  hosts.front().local = true;
  if (!board.has(Board::kJoined)) return hosts;

  NPUKIT_ASSIGN(const auto cards, session.links.hosts(*session.links.surroundings()));
  for (const HostCard& card : cards) {
    if (card.pool_id == session.attachment->pool_id()) continue;
    hosts.push_back(info_of(card));
    hosts.back().reachable = board.suspects[card.rank % kMaxHosts].load() != card.incarnation;
  }
  std::ranges::sort(hosts, {}, &HostInfo::rank);
  return hosts;
}

}  // namespace store
}  // namespace npukit
