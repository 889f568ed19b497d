#include "formats/onnx/constants.h"

#include <cstring>

#include "base/files.h"
#include "formats/onnx/model.h"
#include "tensor/magnitude.h"

namespace sluice {
namespace {

template <typename Element>
std::vector<double> as_doubles(std::string_view raw, const google::protobuf::RepeatedField<Element>& listed) {
  std::vector<Element> elements(listed.begin(), listed.end());
  if (raw.size() >= sizeof(Element)) {
    elements.resize(raw.size() / sizeof(Element));
    raw.copy(reinterpret_cast<char*>(elements.data()), elements.size() * sizeof(Element));
  }
  return {elements.begin(), elements.end()};
}

}  // namespace

Constants constants_of(const onnx::GraphProto& graph) {
  Constants constants;
  for (const onnx::TensorProto& tensor : graph.initializer()) constants[tensor.name()] = &tensor;
  for (const onnx::NodeProto& node : graph.node()) {
    const onnx::AttributeProto* value =
        node.op_type() == "Constant" ? find_attribute(node, "value") : nullptr;
    if (value != nullptr && node.output_size() == 1) constants[node.output(0)] = &value->t();
  }
  return constants;
}

bool any_beyond(const onnx::TensorProto& tensor, float limit) {
  const auto is_beyond = [limit](std::string_view bytes) {
    return any_beyond(std::as_bytes(std::span(bytes.data(), bytes.size() - (bytes.size() % sizeof(float)))),
                      limit);
  };
  if (const auto range = external_range(tensor))
    return is_beyond(MappedFile(range->file).text().substr(range->offset, range->length));
  return is_beyond(tensor.raw_data()) ||
         is_beyond(as_text(std::as_bytes(std::span(tensor.float_data().data(), tensor.float_data_size()))));
}

std::optional<std::vector<double>> small_numbers_of(const onnx::TensorProto& tensor) {
  if (external_range(tensor)) return std::nullopt;
  switch (tensor.data_type()) {
    case onnx::TensorProto::FLOAT: return as_doubles(tensor.raw_data(), tensor.float_data());
    case onnx::TensorProto::INT32: return as_doubles(tensor.raw_data(), tensor.int32_data());
    case onnx::TensorProto::INT64: return as_doubles(tensor.raw_data(), tensor.int64_data());
    default: return std::nullopt;
  }
}

}  // namespace sluice
