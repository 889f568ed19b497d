#include "runtime/kubernetes_objects.h"

#include <fmt/format.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/emittermanip.h>

#include "core/json.h"

namespace sluice::kubernetes {
namespace {

Json list_of(Json item) {
  return Json::array({std::move(item)});
}

Json labels_of_all(const std::string& name) {
  return {{"app.kubernetes.io/name", "sluice"}, {"app.kubernetes.io/part-of", name}};
}

Json labels_of_role(const std::string& name, bool is_entrance) {
  Json labels = labels_of_all(name);
  labels["app.kubernetes.io/component"] = is_entrance ? "entrance" : "stage";
  return labels;
}

Json labels_of(const std::string& name, const Pod& pod) {
  Json labels = labels_of_role(name, pod.is_entrance);
  labels["app.kubernetes.io/instance"] = pod.name;
  return labels;
}

Json object(const char* version, const char* kind, const std::string& name, const Json& labels, Json spec) {
  return {{"apiVersion", version},
          {"kind", kind},
          {"metadata", {{"name", name}, {"labels", labels}}},
          {"spec", std::move(spec)}};
}

Json probe(const char* path, int period, int failures) {
  return {{"httpGet", {{"path", path}, {"port", "http"}}},
          {"periodSeconds", period},
          {"timeoutSeconds", 2},
          {"failureThreshold", failures}};
}

// Requests equal to the limits let the kubelet give it whole cores, which it pins its threads to.
Json resources_of(const Pod& pod) {
  Json amounts{{"cpu", std::to_string(pod.cpus)}, {"memory", fmt::format("{}Mi", pod.memory_bytes >> 20U)}};
  if (pod.gpus > 0) amounts["nvidia.com/gpu"] = std::to_string(pod.gpus);
  return {{"requests", amounts}, {"limits", amounts}};
}

Json container_of(const Pod& pod) {
  Json arguments{"serve", "/bundle", fmt::format("--http=0.0.0.0:{}", kHttpPort),
                 fmt::format("--grpc=0.0.0.0:{}", kGrpcPort)};
  for (const std::string& argument : pod.arguments) arguments.push_back(argument);
  return {{"name", "sluice"},
          {"image", pod.image},
          {"command", list_of("sluice")},
          {"args", arguments},
          {"env", list_of({{"name", "CACHE_DIRECTORY"}, {"value", "/tmp/plans"}})},
          {"ports", Json::array({{{"name", "http"}, {"containerPort", kHttpPort}},
                                 {{"name", "grpc"}, {"containerPort", kGrpcPort}}})},
          {"startupProbe", probe("/v2/health/live", 2, 450)},  // the first start measures the stage
          {"readinessProbe", probe("/v2/health/ready", 2, 2)},
          {"livenessProbe", probe("/v2/health/live", 10, 3)},
          {"resources", resources_of(pod)},
          {"securityContext",
           {{"allowPrivilegeEscalation", false},
            {"readOnlyRootFilesystem", true},
            {"capabilities", {{"drop", list_of("ALL")}}}}},
          {"volumeMounts", list_of({{"name", "tmp"}, {"mountPath", "/tmp"}})}};
}

Json deployment_of(const std::string& name, const Pod& pod) {
  const Json spread{{"maxSkew", 1},
                    {"topologyKey", "kubernetes.io/hostname"},
                    {"whenUnsatisfiable", "ScheduleAnyway"},
                    {"labelSelector", {{"matchLabels", labels_of_all(name)}}}};
  const Json spec{
      {"automountServiceAccountToken", false},
      {"enableServiceLinks", false},
      {"terminationGracePeriodSeconds", 40},  // past the daemon's drain_timeout
      {"securityContext",
       {{"runAsNonRoot", true}, {"runAsUser", kUser}, {"seccompProfile", {{"type", "RuntimeDefault"}}}}},
      {"topologySpreadConstraints", list_of(spread)},
      {"containers", list_of(container_of(pod))},
      {"volumes", list_of({{"name", "tmp"}, {"emptyDir", Json::object()}})}};
  const Json labels = labels_of(name, pod);
  return object("apps/v1", "Deployment", pod.name, labels,
                {{"replicas", 1},
                 {"selector", {{"matchLabels", labels}}},
                 {"template", {{"metadata", {{"labels", labels}}}, {"spec", spec}}}});
}

Json service_of(const std::string& name, const Pod& pod) {
  const Json ports = Json::array({{{"name", "http"}, {"port", kHttpPort}, {"targetPort", "http"}},
                                  {{"name", "grpc"}, {"port", kGrpcPort}, {"targetPort", "grpc"}}});
  return object("v1", "Service", pod.name, labels_of(name, pod),
                {{"selector", labels_of(name, pod)}, {"ports", ports}});
}

// The kubelet's probes pass any policy.
Json policy_of(const std::string& name) {
  const Json from_entrance{
      {"from", list_of({{"podSelector", {{"matchLabels", labels_of_role(name, true)}}}})}};
  return object("networking.k8s.io/v1", "NetworkPolicy", name + "-stages", labels_of_all(name),
                {{"podSelector", {{"matchLabels", labels_of_role(name, false)}}},
                 {"policyTypes", list_of("Ingress")},
                 {"ingress", list_of(from_entrance)}});
}

// Texts are always quoted, or a stage named `no` would be a truth value.
void emit(YAML::Emitter& out, const Json& value) {
  if (value.is_object()) {
    out << (value.empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (const auto& [key, item] : value.items()) emit(out << key, item);
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << (value.front().is_string() ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const Json& item : value) emit(out, item);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_boolean()) {
    out << value.get<bool>();
  } else {
    out << value.get<int>();
  }
}

}  // namespace

std::string format_manifests(const std::string& name, const std::vector<Pod>& pods) {
  YAML::Emitter out;
  for (const Pod& pod : pods) {
    emit(out << YAML::BeginDoc, deployment_of(name, pod));
    emit(out << YAML::BeginDoc, service_of(name, pod));
  }
  emit(out << YAML::BeginDoc, policy_of(name));
  return std::string(out.c_str()) + "\n";
}

}  // namespace sluice::kubernetes
