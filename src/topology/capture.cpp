#include "topology/capture.h"

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "base/text.h"
#include "topology/cpus.h"
#include "topology/dcmi.h"
#include "topology/devices.h"
#include "topology/files.h"
#include "topology/interrupts.h"
#include "topology/npu_smi_tables.h"

namespace npukit::topology {
namespace {

using Files = std::map<std::string, std::string>;  // Contents, by path below the root.

bool identifies_hardware(std::string_view key) {
  const std::string lower = lower_case(key);
  return std::ranges::any_of(words_of(lower), [](std::string_view word) {
    return word.starts_with("serial") || word.ends_with("die") || word.ends_with("dieid") ||
           word == "sn" || word == "uuid" || word == "guid" || word == "mac";
  });
}

std::string anonymous(std::string_view output) {
  std::string kept;
  for (const std::string_view line : split(output, '\n')) {
    if (line.find("Process id") != std::string_view::npos) break;
    const auto colon = line.find(':');
    const bool secret =
        colon != std::string_view::npos && identifies_hardware(line.substr(0, colon));
    kept +=
        secret ? fmt::format("{}: (removed)\n", line.substr(0, colon)) : fmt::format("{}\n", line);
  }
  return kept;
}

void record_npu_smi(NpuSmi& npu_smi, const Host& host, Files& files) {
  std::vector<Question> questions = {Question::device_map(), Question::summary(),
                                     Question::topology()};
  for (const Device& device : host.devices) {
    questions.push_back(Question::board(device.card));
    questions.push_back(Question::board(device.card, device.chip));
  }
  for (const Question& question : questions) {
    const Result<Captured>& reply = npu_smi.reply(question);
    if (!reply) continue;
    // What a failed call printed must not pass for an answer when the capture is read.
    const std::string all = reply->output + reply->errors;
    const bool answered = reply->status == 0 || is_refusal(all);
    files["/npu-smi/" + question.file + (answered ? "" : ".failed")] =
        anonymous(reply->status == 0 && !reply->output.empty() ? reply->output : all);
  }
}

void record_kernel_files(const Host& host, const std::string& root, Files& files) {
  const auto copy = [&](const std::string& path) {
    if (auto text = read_text(root + path)) files[path] = std::move(*text);
  };
  files["/machine"] = host.machine + '\n';
  files["/proc/self/status"] =
      fmt::format("Cpus_allowed_list:\t{}\n", format_cpu_list(host.allowed));
  for (const auto& [node, cpus] : host.nodes) {
    files[fmt::format("/sys/devices/system/node/node{}/cpulist", node)] =
        format_cpu_list(cpus) + '\n';
    if (host.threads_per_core == 1) continue;
    for (const int cpu : cpus) copy(siblings_file(cpu, ""));
  }
  std::set<int> irqs;
  for (const Device& device : host.devices) {
    if (device.pci_address.empty()) continue;
    const std::string folder = pci_folder(device.pci_address, "");
    for (const char* name : {"/vendor", "/device", "/numa_node"}) copy(folder + name);
    for (const int irq : irqs_of_pci_device(device.pci_address, root)) {
      copy(fmt::format("{}/msi_irqs/{}", folder, irq));
      irqs.insert(irq);
    }
    for (const auto irq : {device.sq_irq, device.cq_irq}) {
      if (irq) copy(irq_mask_file(*irq, ""));
    }
  }
  // Other devices' lines can hold MAC addresses, in the names of network interfaces.
  const std::string table = read_text(root + "/proc/interrupts").value_or("");
  std::string& kept = files["/proc/interrupts"];
  for (const std::string_view line : split(table, '\n')) {
    const auto irq = irq_of_line(line);
    if (irq ? irqs.contains(*irq) : kept.empty()) kept.append(line).append("\n");
  }
}

// Half a capture would be read as another host, so a failure leaves the folder as empty as it was.
Status write_capture(const Files& files, const std::string& folder) {
  for (const auto& [path, content] : files) {
    Status written = make_folders(folder + path.substr(0, path.rfind('/')));
    if (written) written = write_text(folder + path, content);
    if (written) continue;
    std::error_code ignored;
    for (const auto& file : files)
      std::filesystem::remove_all(folder + file.first.substr(0, file.first.find('/', 1)), ignored);
    return written;
  }
  return {};
}

}  // namespace

Result<CaptureReport> capture(const HostQuery& query, const std::string& folder) {
  if (folder.empty()) return fail(ErrorCode::InvalidArgument, "the capture's folder has no name");
  // A folder that cannot be listed does not count as empty.
  if (std::error_code error; std::filesystem::exists(folder, error) &&
                             (!std::filesystem::is_empty(folder, error) || error)) {
    return fail(ErrorCode::AlreadyExists, "{} is not empty; name a new folder", folder);
  }
  Host host;
  NPUKIT_TRY(find_cpus(query, host));
  NpuSmi npu_smi(query.root);
  if (const Status found = find_devices(npu_smi, query.root, host); !found) {
    if (!npu_smi.reply(Question::device_map())) return Failure(found.error());
    host.warnings.push_back(found.error().message);
  }
  if (host.affinity_problem) host.warnings.push_back(host.affinity_problem->message);
  find_interrupts(query.root, host);

  Files files;
  if (const auto table = dcmi_table(query.root); table && parse_dcmi_table(*table))
    files["/dcmi.txt"] = *table;
  record_npu_smi(npu_smi, host, files);
  record_kernel_files(host, query.root, files);
  NPUKIT_TRY(write_capture(files, folder));
  return CaptureReport{files.size(), host.warnings};
}

}  // namespace npukit::topology
