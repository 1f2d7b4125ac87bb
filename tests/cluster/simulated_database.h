// The data of one simulated server, with the commands that hosts use on it. Leases and time follow
// the injected clock, as a real server's cannot.
#pragma once

#include <map>
#include <set>

#include "directory/server.h"

namespace npukit::test {

namespace reply {

inline constexpr const char* kOk = "+OK\r\n";
std::string number(std::int64_t value);
std::string text(const std::optional<std::string>& value);
std::string array(const Words& replies);

}  // namespace reply

class SimulatedDatabase {
 public:
  // The server's clock is this far ahead.
  explicit SimulatedDatabase(store::Duration ahead = {}) : ahead_(ahead) {}

  // Returns the reply.
  std::string run(const Words& command);
  // It rises with each change of the key.
  std::uint64_t writes_of(const std::string& name) { return value_of(name).writes; }
  void move_slots(std::size_t first, std::size_t end, SimulatedDatabase& to);

 private:
  struct Value {
    std::optional<std::string> text;
    store::Deadline end = store::Deadline::max();
    std::set<std::string> members;
    std::map<std::string, std::string> fields;
    std::map<std::pair<std::int64_t, std::int64_t>, std::string> entries;
    std::uint64_t writes = 0;
  };

  std::string write(const Words& command);
  Value& value_of(const std::string& name);
  [[nodiscard]] std::int64_t microseconds() const;

  store::Duration ahead_;
  std::map<std::string, Value> values_;
};

}  // namespace npukit::test
