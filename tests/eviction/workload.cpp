#include "eviction/workload.h"

#include <algorithm>
#include <cmath>

namespace npukit::test {

Workload& Workload::documents(std::size_t requests) {
  std::vector<std::vector<Key>> library(1000);
  for (auto& document : library) document = extended({}, 4 + below(8));
  for (std::size_t i = 0; i < requests; ++i) {
    trace_.add_request(extended(library[popular_below(library.size())], 1 + below(6)));
  }
  return *this;
}

Workload& Workload::chat(std::size_t requests, std::size_t at_once, std::size_t turns,
                         std::size_t system_prompt) {
  const std::vector<Key> start = extended({}, system_prompt);
  std::vector<std::vector<Key>> histories(at_once, start);
  for (std::size_t i = 0; i < requests; ++i) {
    std::vector<Key>& history = histories[below(at_once)];
    history = extended(history, 1 + below(5));
    trace_.add_request(history);
    if (below(turns) == 0) history = start;
  }
  return *this;
}

Workload& Workload::agents(std::size_t requests, std::size_t at_once, std::size_t blocks,
                           double slowdown) {
  struct Session {
    double due = 0;
    double pace = 1;
    std::vector<Key> history;
  };
  std::vector<Session> sessions(at_once);
  for (std::size_t i = 0; i < requests; ++i) {
    Session& session = *std::ranges::min_element(sessions, {}, &Session::due);
    if (session.history.empty() || below(40) == 0) {
      session.history = extended({}, blocks / 2 + below(blocks));
    }
    session.history = extended(session.history, 1 + below(3));
    trace_.add_request(session.history);
    if (below(8) == 0) session.pace = below(3) == 0 ? 1 : slowdown;
    session.due += session.pace * static_cast<double>(50 + below(100));
  }
  return *this;
}

Workload& Workload::used_twice(std::size_t prompts, std::size_t gap) {
  std::vector<std::vector<Key>> seen;
  for (std::size_t i = 0; i < prompts; ++i) {
    trace_.add_request(seen.emplace_back(extended({}, 8)));
    if (i >= gap) trace_.add_request(seen[i - gap]);
  }
  return *this;
}

Workload& Workload::loop(std::size_t prompts, std::size_t laps) {
  std::vector<std::vector<Key>> lap(prompts);
  for (auto& prompt : lap) prompt = extended({}, 8);
  for (std::size_t i = 0; i < prompts * laps; ++i) trace_.add_request(lap[i % prompts]);
  return *this;
}

Workload& Workload::sweeps(std::size_t prompts, std::size_t fewest, std::size_t most,
                           std::size_t laps) {
  std::vector<std::vector<Key>> lap(prompts);
  for (auto& prompt : lap) prompt = extended({}, fewest + below(most - fewest + 1));
  for (std::size_t i = 0; i < laps; ++i) {
    for (const auto& prompt : lap) trace_.add_request(prompt);
    std::ranges::reverse(lap);
  }
  return *this;
}

Workload& Workload::popular_keys(std::size_t requests, std::size_t batch) {
  const std::vector<Key> keys = extended({}, 20000);
  std::vector<Key> request(batch);
  for (std::size_t i = 0; i < requests; ++i) {
    for (Key& key : request) key = keys[popular_below(keys.size())];
    trace_.add_request(request);
  }
  return *this;
}

double Workload::play(ModelPool& pool) const {
  std::uint64_t hits = 0;
  for (std::size_t i = 0; i < trace_.size(); ++i) hits += pool.serve(trace_[i]);
  return percent_of(trace_, hits);
}

std::vector<Key> Workload::extended(std::vector<Key> prefix, std::size_t blocks) {
  for (std::size_t i = 0; i < blocks; ++i) prefix.push_back(next_key_++);
  return prefix;
}

std::size_t Workload::popular_below(std::size_t limit) {
  const double uniform = static_cast<double>(below(1'000'000)) / 1e6;
  return static_cast<std::size_t>(std::pow(static_cast<double>(limit), uniform)) - 1;
}

double percent_of(const store::Trace& trace, std::uint64_t hits) {
  return 100.0 * static_cast<double>(hits) / static_cast<double>(trace.references());
}

}  // namespace npukit::test
