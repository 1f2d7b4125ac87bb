#include "store/tiers/remote/directory/diagnosis.h"

#include <algorithm>
#include <array>

namespace npukit::store::directory {
namespace {

using enum Trouble;

struct Rule {
  std::array<std::string_view, 4> phrases;  // The message has one of these.
  Diagnosis diagnosis;
};

// The first that fits counts.
constexpr auto kRules = std::to_array<Rule>({
    {{"cannot serve other hosts", "a host's address has at most"},
     {Listening, "this host cannot listen for other hosts",
      "Check --listen and --advertise. The port must be free, and beyond loopback it needs a "
      "secret or TLS."}},
    {{"belongs to cluster"},
     {Settings, "the directory belongs to a cluster of another name",
      "Give every host the same --cluster-name, or give this cluster its own directory."}},
    {{"has no database"},
     {Settings, "the directory has no database of that number",
      "Take the number out of --cluster."}},
    {{"knows no master"},
     {Settings, "the sentinels know no master of that name", "Check the name in --cluster."}},
    {{"is beyond loopback"},
     {NoSecret, "the directory is beyond loopback, and this host has no secret and no TLS",
      "Set NPUKIT_SECRET_FILE on every host."}},

    {{"needs TLS: "},
     {Tls, "the TLS files for the directory cannot be read",
      "Put them at the paths that the agent was given, readable by this user."}},
    {{"client certificate"},
     {Tls, "the directory wants a client certificate that it trusts",
      "Give it one with --cluster-tls-cert and --cluster-tls-key."}},
    {{"certificate has expired", "certificate is not yet valid"},
     {Tls, "the directory's certificate has expired, or is not yet valid",
      "Renew it, or set this host's clock right."}},
    {{"certificate that is not for"},
     {Tls, "the directory's certificate is for another name",
      "Use a name of the certificate in --cluster, or issue one for the server's name."}},
    {{"certificate is refused"},
     {Tls, "the directory's certificate is not from an authority that this host trusts",
      "Name its authority in --cluster-tls-ca."}},
    {{"not use TLS", "TLS failed"},
     {Tls, "TLS with the directory fails",
      "Check that --cluster names its TLS port, or use redis:// if it has none."}},
    {{"during the TLS handshake"},
     {Server, "the directory takes connections, but does not answer TLS",
      "If that port has no TLS, use redis:// or its TLS port. Otherwise the server is frozen or "
      "overloaded."}},

    {{"is another user's"},
     {Login, "the directory is another user's, and has no password",
      "To use it all the same, name it in NPUKIT_CLUSTER."}},
    {{"has no password"},
     {Login, "this host gives a password, and the directory has none",
      "Take it out of --cluster and NPUKIT_CLUSTER_PASSWORD, or set it on the server."}},
    {{"(DENIED)"},
     {Login, "the directory is in protected mode",
      "Give the server a password, and every host that NPUKIT_CLUSTER_PASSWORD."}},
    {{"(NOAUTH)", "(WRONGPASS)", "refused the login"},
     {Login, "the directory refuses this host's secret or password",
      "Every host needs the directory's secret, or its NPUKIT_CLUSTER_PASSWORD."}},
    {{"NOPERM", "refuses INFO"},
     {Login, "the directory does not let this host's user run a command that it needs",
      "Allow the user npukit's commands and keys in the server's ACL."}},

    {{"not a directory of npukit's", "not a Redis or Valkey server"},
     {OtherService, "what answers at the directory's address is not a directory",
      "Check the port in --cluster, and whether the server wants rediss://."}},
    {{"(OOM)"}, {Server, "the directory is out of memory", "Raise its maxmemory, or add shards."}},
    {{"(READONLY)"},
     {Server, "the directory is a read-only replica",
      "Name its master or its sentinels in --cluster."}},
    {{"(CLUSTERDOWN)", "shards of the directory at", "has slot"},
     {Server, "the directory has lost shards that it cannot work without",
      "Start them. With cluster-require-full-coverage no, the others work meanwhile."}},
    {{"hosts, which is the limit"},
     {Server, "the cluster has as many hosts as it can have", "Start a second cluster."}},
    {{"refused a command", "(MOVED)"},
     {Server, "the directory refuses commands", "`npukit store stats` gives its reply."}},
});

constexpr Diagnosis kNoAnswer{NoAnswer, "the directory does not answer",
                              "Start it, or check --cluster and the network."};

}  // namespace

const Diagnosis& diagnosis_of(std::string_view message) {
  const auto is_said = [&](std::string_view phrase) {
    return !phrase.empty() && message.find(phrase) != std::string_view::npos;
  };
  for (const Rule& rule : kRules) {
    if (std::ranges::any_of(rule.phrases, is_said)) return rule.diagnosis;
  }
  return kNoAnswer;
}

}  // namespace npukit::store::directory
