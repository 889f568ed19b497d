#include "kubernetes/export.h"

#include <fmt/ranges.h>

#include <set>

#include "base/checksum.h"
#include "base/files.h"
#include "base/folder.h"
#include "base/json.h"
#include "base/log.h"
#include "engines/registry.h"
#include "pipeline/bundle.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLowerCaseAndDigits = "abcdefghijklmnopqrstuvwxyz0123456789";
constexpr std::size_t kLongestHalfName = 28;  // two halves and a number fit a label's 63 characters
constexpr int kGrpcPort = 8001;
constexpr int kUser = 65532;

constexpr std::string_view kPodObjects =
#include "kubernetes/pod.yaml.inc"
    ;
constexpr std::string_view kNetworkPolicy =
#include "kubernetes/policy.yaml.inc"
    ;

// One `sluice serve` of the bundle in /bundle.
struct Pod {
  std::string name;       // of its Deployment, its Service and its image's target
  bool is_front = false;  // the daemon that clients talk to, which calls the stages' pods
  std::vector<std::string> arguments;
  std::string image;
  std::size_t cpus = 1;
  std::size_t gpus = 0;
  std::uint64_t memory_bytes = std::uint64_t{2} << 30U;  // room for the default max_bytes_in_flight
};

// The names are DNS labels, which need no escapes. The image and the arguments are quoted with {:?}.
std::string format_manifests(const std::string& name, const std::vector<Pod>& pods) {
  std::string manifests;
  for (const Pod& pod : pods) {
    Json resources{{"cpu", std::to_string(pod.cpus)},
                   {"memory", fmt::format("{}Mi", pod.memory_bytes >> 20U)}};
    if (pod.gpus > 0) resources["nvidia.com/gpu"] = std::to_string(pod.gpus);
    manifests += fmt::format(
        fmt::runtime(kPodObjects), fmt::arg("model", name), fmt::arg("pod", pod.name),
        fmt::arg("role", pod.is_front ? "entrance" : "stage"), fmt::arg("image", pod.image),
        fmt::arg("arguments", fmt::format("{:?}", fmt::join(pod.arguments, ", "))),
        fmt::arg("resources", dump(resources)), fmt::arg("user", kUser), fmt::arg("grpc_port", kGrpcPort));
  }
  return manifests + fmt::format(fmt::runtime(kNetworkPolicy), fmt::arg("model", name));
}

// A DNS label that begins with a letter.
std::string label_for(std::string_view name) {
  std::string label = lower_case(name);
  for (char& c : label) c = kLowerCaseAndDigits.find(c) != std::string_view::npos ? c : '-';
  if (label.empty() || label.front() < 'a') label.insert(0, "x");
  label.resize(std::min(label.size(), kLongestHalfName));
  return label.erase(label.find_last_not_of('-') + 1);
}

bool has_only(std::string_view text, std::string_view others) {
  return text.find_first_not_of(std::string(kLowerCaseAndDigits).append(others)) == std::string_view::npos;
}

// A stage that is another server's model stays on that server, and gets no pod.
bool stays_on_its_host(const Stage& stage) {
  const auto names_a_model = [](const Device& device) {
    return device.is_remote() && !device.address().model.empty();
  };
  return !stage.model->has_files() || std::ranges::any_of(stage.devices, names_a_model);
}

// A library that this host cannot read runs nowhere, as far as can be told here.
bool is_for_a_gpu(const Model& model) {
  return needs_gpu(model) &&
         std::ranges::any_of(kGpuKinds, [&](Device::Kind kind) { return !why_unsupported(model, kind); });
}

Pod stage_pod(const Stage& stage, std::string name) {
  constexpr std::uint64_t kCopiesWhileLoading = 3;
  Pod pod{.name = std::move(name), .arguments = {"--stage=" + stage.name}};
  pod.cpus = std::max<std::size_t>(1, cpus_of(stage.devices).size());
  pod.memory_bytes += kCopiesWhileLoading * stage.model->weight_bytes();
  std::set<std::string> gpus;
  for (const Device& device : stage.devices) {
    if (device.is_gpu() && gpus.insert(device.name()).second)
      pod.arguments.push_back("--device=" +
                              Device::gpu(device.kind(), static_cast<int>(gpus.size() - 1)).name());
  }
  pod.gpus = std::max<std::size_t>(gpus.size(), is_for_a_gpu(*stage.model) ? 1 : 0);
  if (stage.has_remote_replica()) {
    log::warning("stage {} was on {}, and gets one pod with {}; name devices to give it more",
                 quote(stage.name), format_devices(stage.devices), count_of(pod.cpus, "core"));
  }
  return pod;
}

class ClusterExport {
 public:
  ClusterExport(Pipeline pipeline, const KubernetesNames& names)
      : pipeline_(std::move(pipeline)),
        name_(label_for(names.model)),
        image_(names.image.empty() ? name_ : names.image) {
    pods_.push_back({.name = name_, .is_front = true, .arguments = {"--name=" + names.model}});
    for (Stage& stage : pipeline_.stages) {
      if (stays_on_its_host(stage)) {
        // The front's image has no stage's files.
        std::erase_if(stage.devices, std::not_fn(&Device::is_remote));
        continue;
      }
      std::string name = name_ + "-" + label_for(stage.name);
      if (index_of(pods_, name)) name += fmt::format("--{}", pods_.size());
      pods_.push_back(stage_pod(stage, name));
      stage_of_[name] = stage.name;
      stage.devices = {Device::parse(fmt::format("grpc://{}:{}", name, kGrpcPort))};
    }
    require_fit_for_hosts(pipeline_);
  }

  // The tag follows the bundle, so that applying a new export rolls every pod.
  void write(const fs::path& folder) && {
    fs::create_directory(folder / "bundle");
    write_bundle_contents(pipeline_, folder / "bundle");
    const std::string checksum = checksum_of(folder / "bundle" / kBundleManifest);
    std::string dockerfile =
        "# An image for each stage, with its files alone, and one for the front.\nARG "
        "BASE=sluice:" SLUICE_VERSION "\nARG CUDA_BASE=sluice:" SLUICE_VERSION "-cuda\n";
    std::string script =
        "#!/bin/sh\n# Builds the images. Arguments, such as --push, go to `docker build`.\nset -e\ncd "
        "\"$(dirname \"$0\")\"\n";
    for (Pod& pod : pods_) {
      pod.image = fmt::format("{}:{}-{}", image_, pod.name, checksum.substr(checksum.size() - 12));
      dockerfile += fmt::format("\nFROM ${} AS {}\n", pod.gpus > 0 ? "CUDA_BASE" : "BASE", pod.name);
      for (const fs::path& file : files_for(pod, folder))
        dockerfile += fmt::format("COPY --chown={0}:{0} {1} /{1}\n", kUser, file.string());
      script += fmt::format("docker build --target {} --tag {} \"$@\" .\n", pod.name, pod.image);
    }
    write_file(folder / "Dockerfile", dockerfile);
    write_file(folder / "build-images.sh", script);
    fs::permissions(folder / "build-images.sh", fs::perms::owner_exec, fs::perm_options::add);
    write_file(folder / "kubernetes.yaml", format_manifests(name_, pods_));
  }

 private:
  std::vector<fs::path> files_for(const Pod& pod, const fs::path& folder) const {
    std::vector<fs::path> files{fs::path("bundle") / kBundleManifest};
    if (!pod.is_front) files.push_back(fs::path("bundle") / stage_of_.at(pod.name));
    for (const Stage& stage : pipeline_.stages) {
      const fs::path signature = fs::path("bundle") / stage.name / "graph.json";
      if (pod.is_front && fs::exists(folder / signature)) files.push_back(signature);
    }
    return files;
  }

  Pipeline pipeline_;
  std::string name_;
  std::string image_;
  std::vector<Pod> pods_;
  std::map<std::string, std::string> stage_of_;  // by pod
};

}  // namespace

// Stage and image names go into a Dockerfile, a script and arguments in which Kubernetes expands variables.
void require_kubernetes_destination(const Pipeline& pipeline, const KubernetesNames& names,
                                    const fs::path& folder) {
  for (const Stage& stage : pipeline.stages) {
    if (!has_only(lower_case(stage.name), "_-") || stage.name == "stats")
      fail("{}: for Kubernetes a stage's name needs letters, digits, '_' and '-' alone, and not 'stats'",
           stage.where.text());
  }
  if (!has_only(names.image, "._-/:") || names.image.starts_with('-') ||
      names.image.find(':', names.image.rfind('/') + 1) != std::string::npos)
    fail(ErrorCode::kUsage, "{} is not an image's repository; write it like HOST/team/model, without a tag",
         quote(names.image));
  const bool is_export = fs::exists(folder / "kubernetes.yaml") && fs::exists(folder / "build-images.sh");
  if (is_export) require_bundle_destination(folder / "bundle");
  require_replaceable(folder, "Kubernetes export", [&](const fs::path& file) {
    return is_export && (*file.begin() == "bundle" || file == "Dockerfile" || file == "build-images.sh" ||
                         file == "kubernetes.yaml");
  });
}

void write_kubernetes(const Pipeline& pipeline, const KubernetesNames& names, const fs::path& folder) {
  require_kubernetes_destination(pipeline, names, folder);
  write_whole_folder(folder, [&](const fs::path& staged) { ClusterExport(pipeline, names).write(staged); });
}

}  // namespace sluice
