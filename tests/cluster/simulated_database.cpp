#include "cluster/simulated_database.h"

#include "base/text.h"
#include "store/tiers/remote/directory/format.h"

namespace npukit::test {

std::string reply::number(std::int64_t value) { return fmt::format(":{}\r\n", value); }

std::string reply::text(const std::optional<std::string>& value) {
  return value ? fmt::format("${}\r\n{}\r\n", value->size(), *value) : "$-1\r\n";
}

std::string reply::array(const Words& replies) {
  std::string whole = fmt::format("*{}\r\n", replies.size());
  for (const std::string& each : replies) whole += each;
  return whole;
}

std::string SimulatedDatabase::run(const Words& command) {
  using namespace reply;
  const std::string& verb = command[0];
  if (verb == "XLEN") return number(std::ssize(value_of(command[1]).entries));
  if (verb == "PTTL") {
    const Value& value = value_of(command[1]);
    return number(value.text ? (value.end - Clock::now()) / std::chrono::milliseconds(1) : -2);
  }
  Words items;
  if (verb == "TIME") {
    const std::int64_t now = microseconds();
    items = {text(std::to_string(now / 1000000)), text(std::to_string(now % 1000000))};
  } else if (verb == "MGET") {
    for (const std::string& name : std::span(command).subspan(1)) {
      items.push_back(text(value_of(name).text));
    }
  } else if (verb == "HVALS") {
    for (const auto& [field, bytes] : value_of(command[1]).fields) items.push_back(text(bytes));
  } else if (verb == "SMEMBERS") {
    for (const std::string& member : value_of(command[1]).members) items.push_back(text(member));
  } else if (verb == "SCAN") {
    for (const auto& [name, value] : values_) items.push_back(text(name));
    items = {text("0"), array(items)};
  } else if (verb == "XRANGE") {
    const std::string& first = command[2];
    const auto& log = value_of(command[1]).entries;
    auto entry =
        log.lower_bound({std::stoll(first), std::stoll(first.substr(first.find('-') + 1))});
    for (; entry != log.end() && items.size() < std::stoul(command[5]); ++entry) {
      const auto& [id, bytes] = *entry;
      items.push_back(array(
          {text(fmt::format("{}-{}", id.first, id.second)), array({text("e"), text(bytes)})}));
    }
  } else {
    return write(command);
  }
  return array(items);
}

std::string SimulatedDatabase::write(const Words& command) {
  const std::string& verb = command[0];
  Value& value = value_of(command.at(1));
  if (verb == "SET") {
    if (command.back() == (value.text ? "NX" : "XX")) return reply::text({});
    value.text = command[2];
    if (command.size() > 4) {
      value.end = Clock::now() + std::chrono::milliseconds(std::stoi(command[4]));
    }
  } else if (verb == "HSET") {
    value.fields[command[2]] = command[3];
  } else if (verb == "HDEL") {
    value.fields.erase(command[2]);
  } else if (verb == "DEL") {
    for (const std::string& name : std::span(command).subspan(1)) {
      value_of(name) = {.writes = value_of(name).writes + 1};
    }
  } else if (verb == "SADD") {
    value.members.insert(command[2]);
  } else if (verb == "SREM") {
    value.members.erase(command[2]);
  } else if (verb == "XADD") {
    std::pair<std::int64_t, std::int64_t> id(microseconds() / 1000, 0);
    while (!value.entries.emplace(id, command.back()).second) ++id.second;
  } else {
    throw std::runtime_error("the directory does not know " + verb);
  }
  ++value.writes;
  return reply::kOk;
}

void SimulatedDatabase::move_slots(std::size_t first, std::size_t end, SimulatedDatabase& to) {
  std::erase_if(values_, [&](const auto& named) {
    const std::size_t slot = store::directory::slot_of(named.first);
    if (slot < first || slot >= end) return false;
    to.values_[named.first] = named.second;
    return true;
  });
}

SimulatedDatabase::Value& SimulatedDatabase::value_of(const std::string& name) {
  Value& value = values_[name];
  if (Clock::now() >= value.end) value = {.writes = value.writes + 1};
  return value;
}

std::int64_t SimulatedDatabase::microseconds() const {
  return (Clock::wall_time() + store::to_ns(ahead_)) / 1000;
}

}  // namespace npukit::test
