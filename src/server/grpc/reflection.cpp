#include "server/grpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>

#include "base/error.h"
#include "protocol/health.pb.h"
#include "protocol/reflection.pb.h"
#include "protocol/service.pb.h"

namespace sluice {
namespace {

using google::protobuf::FileDescriptor;

void add_with_imports(const FileDescriptor& file, wire::ReflectionResponse::Files& files) {
  google::protobuf::FileDescriptorProto described;
  file.CopyTo(&described);
  files.add_file_descriptor_proto(described.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) add_with_imports(*file.dependency(i), files);
}

}  // namespace

std::string reflect(const std::string& request) {
  wire::ReflectionResponse response;
  wire::ReflectionRequest& asked = *response.mutable_original_request();
  if (!asked.ParseFromString(request)) fail("the request is not a valid message for this method");
  if (asked.has_list_services()) {
    for (const auto* message :
         {inference::ServerLiveResponse::descriptor(), grpc::health::v1::HealthCheckRequest::descriptor()})
      response.mutable_list_services_response()->add_service()->set_name(
          message->file()->service(0)->full_name());
    return response.SerializeAsString();
  }
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const FileDescriptor* file = asked.has_file_by_filename()
                                   ? pool.FindFileByName(asked.file_by_filename())
                                   : pool.FindFileContainingSymbol(asked.file_containing_symbol());
  if (file != nullptr) {
    add_with_imports(*file, *response.mutable_file_descriptor_response());
  } else {
    constexpr int kNotFound = 5;
    response.mutable_error_response()->set_error_code(kNotFound);
    response.mutable_error_response()->set_error_message("there is no such file or symbol");
  }
  return response.SerializeAsString();
}

}  // namespace sluice
