// `npukit serve`: a pool's agent, as a process of its own.
#include <unistd.h>

#include <cstdlib>

#include "base/duration.h"
#include "base/file.h"
#include "base/log.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/exit_signals.h"
#include "cli/output.h"
#include "cli/parts.h"
#include "cli/serve/service.h"
#include "cli/store/commands.h"
#include "native/http/routes.h"
#include "store/access.h"
#include "store/agent/http/server.h"
#include "store/agent/settings.h"
#include "store/cache/draining.h"
#include "store/cache/hot_keys.h"
#include "store/core/net/address.h"
#include "store/tiers/disk/backend/disk_backend.h"
#include "store/tiers/pool/resizing.h"

namespace npukit::cli {
namespace {

using store::HttpServer;

constexpr std::chrono::milliseconds kPoolCheckInterval{200};

struct Arguments {
  std::string pool;
  std::uint64_t size = 0;
  std::uint64_t max_objects = 0;
  AgentOptions agent;
  std::uint64_t streams = AgentOptions{}.streams;
  std::string http;
  bool https = false;
};

struct Plan {
  AgentOptions agent;
  std::optional<store::HttpOptions> http;
};

// Whoever writes "50" beside a default of "20ms" may not mean seconds.
Result<std::chrono::milliseconds> parse_lookup_timeout(std::string_view text) {
  if (parse_decimal(text).value_or(0) >= 1) {
    print_warning(
        fmt::format("--lookup-timeout {0} is in seconds: for milliseconds, write {0}ms", text));
  }
  return parse_duration(text);
}

Result<std::string> parse_cluster(const std::string& url) {
  if (!url.empty()) NPUKIT_TRY(store::DirectoryAddress::parse(url));
  return url;
}

// A pool that joins under another name drops its values, so an unset variable must not pick one.
Result<std::string> parse_cluster_name(const std::string& name) {
  NPUKIT_TRY(refuse_empty("the name", name));
  return name;
}

Result<std::string> parse_address(const std::string& address) {
  if (!address.empty()) NPUKIT_TRY(store::net::Endpoint::parse(address));
  return address;
}

Result<std::string> parse_listen(const std::string& address) {
  return address == "auto" ? address : parse_address(address);
}

Result<std::uint64_t> parse_disk_size(std::string_view text) {
  NPUKIT_ASSIGN(const std::uint64_t bytes, parse_size(text));
  NPUKIT_TRY(store::DiskBackend::check_size(bytes));
  return bytes;
}

Result<unsigned> parse_hot_reads(std::string_view text) {
  const unsigned reads = parse_integer<unsigned>(text).value_or(UINT_MAX);
  if (reads <= store::kMaxHotReads) return reads;
  return fail(ErrorCode::InvalidArgument, "'{}' is not a whole number from 0 to {}", text,
              store::kMaxHotReads);
}

// Finds what it can before any memory is taken.
Result<Plan> make_plan(const Arguments& arguments) {
  Plan plan{arguments.agent};
  plan.agent.streams = arguments.streams;
  NPUKIT_TRY(resolve_pool_name(arguments.pool));
  if (plan.agent.disk.empty() != (plan.agent.disk_size == 0)) {
    return fail(ErrorCode::InvalidArgument, "--disk and --disk-size go together: give both");
  }
  NPUKIT_ASSIGN(const auto settings, store::AgentSettings::from(plan.agent));
  if (!settings.directory) {
    NPUKIT_TRY(store::Server::check(settings.server(0, "127.0.0.1")));
    if (plan.agent.listen != AgentOptions{}.listen || !plan.agent.advertise.empty()) {
      print_warning("without --cluster, nothing listens for other hosts");
    }
  }
  if (arguments.https && (arguments.http.empty() || plan.agent.tls.certificate.empty())) {
    return fail(ErrorCode::InvalidArgument, "--https needs --http and the TLS files");
  }
  if (arguments.http.empty()) return plan;
  plan.http = {.address = arguments.http,
               .secret = settings.options.secret,
               .tls = arguments.https ? plan.agent.tls : TlsFiles{},
               .insecure = settings.options.insecure,
               .extension = memcache::http_extension()};
  NPUKIT_TRY(HttpServer::check(*plan.http));
  return plan;
}

Result<std::shared_ptr<Store>> open_pool(const Arguments& arguments) {
  // The pool is kept only once all has started, so that a refused start leaves none behind.
  unsetenv("NPUKIT_KEEP");  // NOLINT(concurrency-mt-unsafe): there is no other thread yet.
  StoreOptions options{.pool = arguments.pool, .lend = 0, .max_objects = arguments.max_objects};
  if (arguments.size != 0) options.size = arguments.size;
  NPUKIT_ASSIGN(Store store, Store::open(options));
  return std::make_shared<Store>(std::move(store));
}

// For a pool that was there already.
Status apply_size(Store& store, std::uint64_t size) {
  NPUKIT_ASSIGN(const PoolStats stats, store.stats());
  if (size == 0 || stats.capacity_bytes == round_up(size, kPoolGranuleBytes)) return {};
  if (stats.capacity_bytes == 0) return store.lend(size);
  if (stats.capacity_bytes < size) {
    NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
    return store::grow_pool(cache->pool, size);
  }
  print_warning(fmt::format(
      "pool '{}' exists with {}, so --size {} has no effect: `npukit store resize` shrinks a pool",
      store.pool_name(), format_size(stats.capacity_bytes), format_size(size)));
  return {};
}

Status keep_pool(Store& store) {
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
  return cache->pool.attachment->keep();
}

// It does not wait for a directory that is down.
Status wait_for_warm_up(Store& store, ExitSignals& signals) {
  for (;;) {
    NPUKIT_ASSIGN(const store::Cache* const cache, store::Access::cache(store));
    if (store::host_phase(cache->pool) != store::HostPhase::WarmingUp ||
        !cache->cluster.directory_is_up(store::TimeoutKind::Transfer) ||
        signals.wait(kPoolCheckInterval / 10)) {
      return {};
    }
  }
}

Json null_if_empty(const std::string& text) { return text.empty() ? Json() : Json(text); }

Result<std::string> ready_line(Store& store, const Plan& plan, const std::string& http, bool json) {
  NPUKIT_ASSIGN(const PoolStats stats, store.stats());
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  const bool has_rank = agent.directory != DirectoryState::Waiting;
  if (json) {
    const Json report = {{"pool", store.pool_name()},
                         {"pid", getpid()},
                         {"capacity_bytes", stats.capacity_bytes},
                         {"objects", stats.objects},
                         {"name", agent.name},
                         {"rank", has_rank ? Json(agent.rank) : Json()},
                         {"directory", to_string(agent.directory)},
                         {"cluster", null_if_empty(agent.directory_url)},
                         {"cluster_name", null_if_empty(agent.cluster_name)},
                         {"listen", null_if_empty(agent.address)},
                         {"http", null_if_empty(http)},
                         {"disk", null_if_empty(plan.agent.disk)}};
    return json_line(report);
  }
  std::string line = fmt::format(
      "Serving pool '{}' with {}", store.pool_name(),
      stats.capacity_bytes == 0 ? "no memory of its own" : format_size(stats.capacity_bytes));
  if (!plan.agent.disk.empty()) {
    line +=
        fmt::format(", and {} on disk in {}", format_size(plan.agent.disk_size), plan.agent.disk);
  }
  if (!agent.directory_url.empty()) {
    line += has_rank ? fmt::format(", as rank {} of {}", agent.rank, agent.directory_url)
                     : fmt::format(", waiting for {}", agent.directory_url);
  }
  if (!agent.address.empty()) line += ", to peers at " + agent.address;
  if (plan.http) {
    line += fmt::format(", at http{}://{}", plan.http->tls.certificate.empty() ? "" : "s", http);
  }
  return printable(line) + '\n';
}

Status serve(const Arguments& arguments, const Plan& plan, bool json) {
  set_log_timestamps(true);
  ExitSignals signals;
  raise_open_file_limit();
  std::optional<HttpServer> http;
  if (plan.http) {
    NPUKIT_ASSIGN(HttpServer listening, HttpServer::listen(*plan.http));
    http.emplace(std::move(listening));
  }
  NPUKIT_ASSIGN(const std::shared_ptr<Store> store, open_pool(arguments));
  NPUKIT_TRY(store->serve(plan.agent));
  NPUKIT_TRY(apply_size(*store, arguments.size));
  NPUKIT_TRY(keep_pool(*store));
  if (http) NPUKIT_TRY(http->show(store));
  NPUKIT_TRY(wait_for_warm_up(*store, signals));

  NPUKIT_ASSIGN(const std::string line,
                ready_line(*store, plan, http ? http->address() : "", json));
  // A service may have no standard output, and serves all the same.
  std::ignore = write_all(STDOUT_FILENO, "standard output", line);
  notify_systemd("READY=1");
  while (!signals.wait(kPoolCheckInterval)) NPUKIT_TRY(store::Access::cache(*store));
  notify_systemd("STOPPING=1");
  return {};
}

Result<ExitStatus> run(const Arguments& arguments, bool json) {
  NPUKIT_ASSIGN(const Plan plan, make_plan(arguments));
  NPUKIT_TRY(serve(arguments, plan, json));
  return ExitStatus::Done;
}

}  // namespace

void declare_serve(Command program) {
  const auto arguments = std::make_shared<Arguments>();
  AgentOptions& agent = arguments->agent;
  const Command command = program.command(
      "serve", "Join a pool to a cluster and a disk, and export its metrics",
      "npukit serve --size 64G --disk kv-cache --disk-size 1T --http 127.0.0.1:8000\n"
      "npukit serve --size 64G --cluster redis://10.0.0.1:6379 --listen 10.0.0.2:7400 "
      "--secret-file secret");
  on_pool(command, arguments->pool)
      .parsed("--size SIZE", into(arguments->size, parse_size),
              "The pool's capacity, unless it has more (default: 0, which lends no memory)")
      .count("--max-objects", arguments->max_objects,
             "The most keys that a new pool can hold (default: 16,777,216)", store::kMaxObjects)
      .parsed("--cluster URL", into(agent.cluster, parse_cluster),
              "The directory or any node of it, as redis://HOST:PORT, or rediss:// for TLS "
              "(default: $NPUKIT_CLUSTER, else none)")
      .text("--cluster-tls-ca FILE", agent.cluster_tls.authority,
            "The authority of a rediss:// directory (default: $NPUKIT_CLUSTER_TLS_CA, else "
            "--tls-ca, else the system's)")
      .text("--cluster-tls-cert FILE", agent.cluster_tls.certificate,
            "The certificate to show it, if it asks for one")
      .text("--cluster-tls-key FILE", agent.cluster_tls.key, "That certificate's private key")
      .parsed("--cluster-name NAME", into(agent.cluster_name, parse_cluster_name),
              "A pool or disk from a cluster of another name drops its values (default: "
              "$NPUKIT_CLUSTER_NAME, else the directory's URL)")
      .parsed("--listen HOST:PORT", into(agent.listen, parse_listen),
              "Where other hosts connect, or auto for the interface that reaches the directory "
              "(default: a free port on loopback)")
      .text("--advertise HOST:PORT", agent.advertise, "What other hosts are told instead")
      .text("--name NAME", agent.name, "What lists of hosts show (default: the host's name)")
      .parsed("--http HOST:PORT", into(arguments->http, parse_address),
              "Where to serve health, metrics and MemCache's routes")
      .text("--disk DIR", agent.disk, "A folder for values that leave memory")
      .parsed("--disk-size SIZE", into(agent.disk_size, parse_disk_size),
              "The most that the folder may hold")
      .text("--secret-file FILE", agent.secret_file,
            "What other hosts must know (default: $NPUKIT_SECRET_FILE, else $NPUKIT_SECRET)")
      .text("--tls-ca FILE", agent.tls.authority,
            "The authority that signs every host's certificate")
      .text("--tls-cert FILE", agent.tls.certificate, "This host's certificate, which turns TLS on")
      .text("--tls-key FILE", agent.tls.key, "Its private key")
      .text("--tls-key-password-file FILE", agent.tls.key_password,
            "A file with the key's password")
      .text("--tls-crl FILE", agent.tls.revocations, "A list of revoked certificates")
      .flag("--https", arguments->https, "Use the TLS files for --http too")
      .flag("--insecure", agent.insecure,
            "With no secret or TLS, let in anyone who can connect (default: $NPUKIT_INSECURE)")
      .flag("--ucx", agent.ucx, "Send values by UCX, which neither authenticates nor encrypts")
      .count("--streams", arguments->streams, "Connections that a call uses to a host (default: 4)",
             store::kMaxStreams)
      .parsed("--lookup-timeout TIME", into(agent.lookup_timeout, parse_lookup_timeout),
              "How long a look-up waits for the directory (default: 20ms)")
      .parsed("--hot-reads N", into(agent.hot_reads, parse_hot_reads),
              "Keep a copy of a value after this many reads from other hosts, or with 0 never "
              "(default: 4)")
      .parsed("--warm-up SIZE", into(agent.warm_up, parse_size),
              "Copy this much of the cluster's retained and most read values at the start")
      .runs(with(arguments, run));
}

}  // namespace npukit::cli
