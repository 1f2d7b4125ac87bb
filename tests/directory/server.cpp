#include "directory/server.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "base/environment.h"
#include "base/text.h"
#include "npukit/group.h"
#include "store/tiers/remote/directory/connection.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
namespace directory = store::directory;

template <typename T>
T need(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Joins the constant's strings, of which each is on a line of its own.
std::string python_constant(std::string_view name) {
  const std::string source = need(read_file(ACL_SOURCE));
  std::string text;
  std::size_t quote = source.find('"', source.find(fmt::format("\n{} = ", name)));
  for (; source.at(quote) == '"'; quote = source.find_first_not_of(" \n", quote + 1)) {
    const std::size_t start = quote + 1;
    quote = source.find('"', start);
    text += source.substr(start, quote - start);
  }
  return text;
}

}  // namespace

bool comes_true(const std::function<bool()>& condition) {
  for (const auto deadline = soon(); !condition(); std::this_thread::sleep_for(5ms)) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

Port::Port() : socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  if (bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) {
    throw std::runtime_error("no free port");
  }
  const int yes = 1;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  number = ntohs(address.sin_port);
}

std::string Server::acl() {
  std::string rules = python_constant("ACL_KEYS");
  const std::string commands = python_constant("ACL_COMMANDS");
  for (const std::string_view command : split(commands, ' ')) rules += fmt::format(" +{}", command);
  return rules;
}

Server::Server(Options options) : options_(std::move(options)) {
  std::string folder = std::filesystem::temp_directory_path() / "npukit-directory-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("no temporary folder");
  folder_ = folder;
  std::ofstream file(folder_ / "conf");
  file << fmt::format("bind 127.0.0.1\nport {}\ndir {}\nlogfile log\n", port(), folder)
       << "user admin on >admin ~* &* +@all\n";
  if (options_.sentinel) {
    file << fmt::format("user default on {} ~* &* +@all\n", options_.login);
  } else {
    file << fmt::format("save \"\"\nuser default on {} {}\n", acl(), options_.login);
  }
  if (options_.is_node) {
    file << fmt::format("cluster-enabled yes\ncluster-port {}\n", bus_port())
         << "cluster-require-full-coverage no\ncluster-replica-no-failover yes\n"
            "cluster-allow-replica-migration no\ncluster-node-timeout 60000\n"
            "masteruser admin\nmasterauth admin\nrepl-diskless-sync-delay 0\n";
  }
  file << options_.settings << std::endl;  // NOLINT(performance-avoid-endl)
  start();
}

Server::~Server() {
  kill();
  std::filesystem::remove_all(folder_);
}

void Server::start() {
  const std::string program = environment("NPUKIT_TEST_DIRECTORY_SERVER").value_or("redis-server");
  const std::string settings = folder_ / "conf";
  const char* const mode = options_.sentinel ? "--sentinel" : nullptr;
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execlp(program.c_str(), program.c_str(), settings.c_str(), mode, nullptr);
    _exit(127);
  }
  directory::RedisConnection connection;
  bool exited = false;
  const bool started = comes_true([&] {
    exited = waitpid(pid_, nullptr, WNOHANG) != 0;
    return exited || connection.open({"127.0.0.1", port(), "admin", "admin"}, soon());
  });
  if (exited) pid_ = 0;
  if (exited || !started) {
    throw std::runtime_error(program +
                             " did not start: " + read_file(folder_ / "log").value_or(""));
  }
}

void Server::kill() {
  if (pid_ <= 0) return;
  signal(SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void Server::signal(int number) const {
  if (pid_ <= 0) return;
  ::kill(pid_, number);
  if (number == SIGSTOP) waitpid(pid_, nullptr, WUNTRACED);
}

Words Server::ask(const Words& command) const {
  directory::RedisConnection connection;
  need(connection.open({"127.0.0.1", port(), "admin", "admin"}, soon()));
  directory::Commands commands;
  commands.begin(command[0], command.size() - 1);
  for (const std::string& word : std::span(command).subspan(1)) commands.argument(word);
  need(connection.run(commands, soon()));
  Words reply;
  for (const directory::Value& value : connection.reply(0)) {
    if (value.kind == directory::Value::Kind::Text) reply.emplace_back(value.text);
    if (value.kind == directory::Value::Kind::Number) reply.push_back(std::to_string(value.number));
  }
  return reply;
}

std::string Server::info(const std::string& field) const {
  return std::string(field_of(ask({"INFO", "all"})[0], field + ":").value_or(""));
}

std::string Server::url(const std::string& login) const {
  return fmt::format("redis://{}127.0.0.1:{}", login, port());
}

std::unique_ptr<store::DirectoryClient> Server::client() const {
  return store::DirectoryClient::make({"127.0.0.1", port()});
}

Shards::Shards(std::size_t count) : count_(count) {
  for (std::size_t i = 0; i < count; ++i) {
    const Server& node = nodes.emplace_back(Server::Options{.is_node = true});
    node.ask({"CLUSTER", "SET-CONFIG-EPOCH", std::to_string(i + 1)});
    Words command{"CLUSTER", "ADDSLOTS"};
    for (std::size_t slot = 0; slot < directory::kSlots; ++slot) {
      if (first_owner(slot) == i) command.push_back(std::to_string(slot));
    }
    node.ask(command);
    introduce(node);
  }
  wait_until_agreed();
}

std::size_t Shards::first_owner(std::size_t slot) const {
  return slot * count_ / directory::kSlots;
}

void Shards::introduce(const Server& node) const {
  for (const Server& other : nodes) {
    if (&other == &node) continue;
    node.ask({"CLUSTER", "MEET", "127.0.0.1", std::to_string(other.port()),
              std::to_string(other.bus_port())});
  }
}

void Shards::wait_until_agreed() const {
  const bool agreed = comes_true([&] {
    std::set<Words> maps;
    for (const Server& node : nodes) {
      if (node.pid() == 0) continue;
      const std::string state = node.ask({"CLUSTER", "INFO"})[0];
      if (field_of(state, "cluster_state:") != "ok" ||
          field_of(state, "cluster_known_nodes:") != std::to_string(nodes.size())) {
        return false;
      }
      // Each line ends with a master's slots, which follow its link's state.
      Words ranges;
      const std::string known = node.ask({"CLUSTER", "NODES"})[0];
      if (known.find("handshake") != std::string::npos) return false;
      for (const std::string_view line : split(known, '\n')) {
        const std::size_t slots = line.find("connected ");
        if (slots == std::string_view::npos) continue;
        ranges.push_back(fmt::format("{} {}", line.substr(0, 40), line.substr(slots)));
      }
      std::ranges::sort(ranges);
      maps.insert(ranges);
    }
    return maps.size() == 1;
  });
  if (!agreed) throw std::runtime_error("the cluster's nodes do not agree");
}

Server& Shards::add_replica(const Server& master) {
  Server& replica = nodes.emplace_back(Server::Options{.is_node = true});
  introduce(replica);
  wait_until_agreed();
  replica.ask({"CLUSTER", "REPLICATE", master.ask({"CLUSTER", "MYID"})[0]});
  if (!comes_true([&] { return replica.info("master_link_status") == "up"; })) {
    throw std::runtime_error("the replica does not follow");
  }
  return replica;
}

void Shards::promote(const Server& replica) const {
  replica.ask({"CLUSTER", "FAILOVER", "TAKEOVER"});
  wait_until_agreed();
}

void Shards::move_slot(std::size_t slot, const Server& from, const Server& to,
                       const std::function<void()>& midway) const {
  const std::string number = std::to_string(slot);
  const std::string target = to.ask({"CLUSTER", "MYID"})[0];
  to.ask({"CLUSTER", "SETSLOT", number, "IMPORTING", from.ask({"CLUSTER", "MYID"})[0]});
  from.ask({"CLUSTER", "SETSLOT", number, "MIGRATING", target});
  for (const std::string& name : from.ask({"CLUSTER", "GETKEYSINSLOT", number, "100000"})) {
    from.ask({"MIGRATE", "127.0.0.1", std::to_string(to.port()), name, "0", "30000", "AUTH2",
              "admin", "admin"});
  }
  if (midway) midway();
  for (const Server* node : {&to, &from}) node->ask({"CLUSTER", "SETSLOT", number, "NODE", target});
  wait_until_agreed();
}

store::Digest key(std::uint64_t number, std::size_t group_size) {
  if (group_size == 0) return store::Digest::of({0, directory::bytes_of(number)});
  const auto members = need(group_keys(directory::bytes_of(number / group_size), group_size));
  return store::Digest::of({0, members[number % group_size]});
}

std::vector<store::Digest> keys(std::uint64_t first, std::uint64_t count, std::size_t group_size) {
  std::vector<store::Digest> digests(count);
  for (store::Digest& digest : digests) digest = key(first++, group_size);
  return digests;
}

std::string name_of(const store::Digest& key) {
  return std::string(directory::bytes_of(directory::KeyName(key.group())));
}

Host::Host(const std::string& url, std::uint64_t pool_id, store::RegistrarOptions options,
           bool refuses, store::Duration clock_ahead)
    : refusing(refuses), clock_ahead_(clock_ahead) {
  options.directory = need(store::DirectoryAddress::parse(url));
  options.pool_id = pool_id;
  if (options.name.empty()) options.name = fmt::format("host{}", pool_id);
  registrar = store::Registrar::start(std::move(options), *this);
}

void Host::put(std::uint64_t first, std::uint64_t count, std::uint64_t serial) const {
  std::vector<store::Change> changes(count);
  for (store::Change& change : changes) {
    change = {key(first, group_size),
              store::CopyInfo{first, serial, store::TierKind::Memory, kPutAt}};
    ++first;
  }
  registrar->update(changes);
}

void Host::remove(std::uint64_t first, std::uint64_t count) const {
  std::vector<store::Change> changes(count);
  for (store::Change& change : changes) change.key = key(first++, group_size);
  registrar->update(changes);
}

store::WallTime Host::log_removal(std::uint64_t number) {
  const auto removal = store::Removal::of_key(key(number), now());
  need(registrar->log({&removal, 1}, soon()));
  return removal.time;
}

store::RegistrarOptions Host::stop() {
  registrar.reset();
  return {.state = heard().state};
}

Host::Heard Host::heard() const {
  const std::lock_guard lock(mutex_);
  return heard_;
}

std::unique_ptr<store::DirectoryClient> Host::client() const {
  const store::DirectoryView view = heard().view.value_or(store::DirectoryView());
  auto client = store::DirectoryClient::make(view.server);
  client->follow(view.shards);
  return client;
}

bool Host::sees(std::size_t others) const {
  return comes_true([&] {
    const auto view = heard().view;
    return view && view->others.size() == others;
  });
}

std::string Host::loss() const {
  return comes_true([&] { return !heard().losses.empty(); }) ? heard().losses.back() : "no loss";
}

Status Host::refuse_if_asked() {
  if (!refusing) return {};
  const std::lock_guard lock(mutex_);
  ++heard_.refusals;
  return fail(ErrorCode::Busy, "not now");
}

Result<std::string> Host::peer_address(const std::string& local_host) {
  NPUKIT_TRY(refuse_if_asked());
  return local_host + ":1";
}

store::HostUsage Host::usage() { return {1, 2, capacity, 4, 5, 6}; }

store::WallTime Host::now() {
  const std::lock_guard lock(mutex_);
  return last_time_ = std::max(last_time_ + 1, Clock::wall_time() + store::to_ns(clock_ahead_));
}

Status Host::apply(store::Removals removals, store::WallTime /*clock_offset*/) {
  NPUKIT_TRY(refuse_if_asked());
  const std::lock_guard lock(mutex_);
  heard_.removals.insert(heard_.removals.end(), removals.begin(), removals.end());
  return {};
}

Status Host::drop_older(store::WallTime time) {
  const auto older = store::Removal::of_everything(time);
  return apply({&older, 1}, 0);
}

Status Host::drop_other_cluster() {
  const std::lock_guard lock(mutex_);
  ++heard_.foreign_clusters;
  return {};
}

void Host::save(const store::ClusterState& state) {
  const std::lock_guard lock(mutex_);
  heard_.state = state;
}

void Host::in_sync(const store::SyncStatus& status) {
  const std::lock_guard lock(mutex_);
  heard_.sync = status;
}

std::vector<store::NamespaceSettings> Host::settings() {
  std::vector<store::NamespaceSettings> all;
  for (const auto& [name, settings] : heard().settings) all.push_back(settings);
  return all;
}

void Host::merge(const store::NamespaceSettings& settings) {
  const std::lock_guard lock(mutex_);
  auto& own = heard_.settings[settings.name];
  own.name = settings.name;
  if (own.merge(settings)) ++settings_version_;
}

void Host::view_changed(const store::DirectoryView& view) {
  const std::lock_guard lock(mutex_);
  heard_.view = view;
}

void Host::directory_answered() {
  comes_true([&] { return !stalled; });
  const std::lock_guard lock(mutex_);
  ++heard_.answers;
}

void Host::directory_lost(const Error& cause) {
  const std::lock_guard lock(mutex_);
  heard_.view.reset();
  heard_.losses.push_back(cause.message);
}

std::size_t count_listed(store::DirectoryClient& client, std::uint64_t first, std::uint64_t count) {
  const auto records = client.find(keys(first, count), soon());
  const auto hosts = client.hosts(soon());
  if (!records || !hosts) return 0;
  std::set<std::uint32_t> listed;
  for (const store::KeyRecord& record : *records) {
    for (const store::HostRecord& host : *hosts) {
      if (host.incarnation == record.holder) listed.insert(record.key);
    }
  }
  return listed.size();
}

}  // namespace npukit::test
