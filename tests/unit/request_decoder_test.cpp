#include "server/http/request_decoder.h"

#include "base/json.h"
#include "base/text.h"
#include "server/http/plain_decimal.h"
#include "server/http/response_encoder.h"
#include "tests/unit/mutate.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

DecodedRequest decode(const std::string& json, const Signature& signature, std::size_t binary_size = 0) {
  std::vector<char> padded(json.size() + kJsonPadding, '7');  // digits would extend a number that ran on
  std::ranges::copy(json, padded.begin());
  return decode_request({padded.data(), json.size()}, binary_size, signature);
}

template <typename Element>
Element read_one(DataType type, const std::string& token) {
  const std::string json = fmt::format(
      R"({{"inputs":[{{"data":[ {} ],"name":"x","shape":[1],"datatype":"{}"}}]}})", token, name_of(type));
  return decode(json, {.inputs = {{"x", type}}}).request.inputs.at(0).template elements<Element>().front();
}

TEST(JsonElements, IntegersAreExactAndRangeChecked) {
  EXPECT_EQ(read_one<std::int64_t>(DataType::kInt64, "-9223372036854775807"), -9223372036854775807);
  EXPECT_EQ(read_one<std::uint64_t>(DataType::kUint64, "18446744073709551615"), 18446744073709551615U);
  EXPECT_EQ(read_one<std::int8_t>(DataType::kInt8, "-3.0"), -3);
  for (const char* token : {"256", "-1", "1.5", "NaN", "1e400", "\"1\"", "null", "true", "{}"}) {
    EXPECT_THAT([&] { read_one<std::uint8_t>(DataType::kUint8, token); },
                fails_with("input 'x': element 0 is"))
        << token;
  }
  EXPECT_THAT([] { read_one<std::int64_t>(DataType::kInt64, "9007199254740993.0"); },
              fails_with("cannot hold"));
}

TEST(JsonElements, FloatsMayUnderflowButNotOverflow) {
  EXPECT_EQ(read_one<float>(DataType::kFloat32, "1e-60"), 0);
  EXPECT_EQ(read_one<float>(DataType::kFloat32, "1e-45"), std::numeric_limits<float>::denorm_min());
  EXPECT_EQ(read_one<float>(DataType::kFloat32, "-Infinity"), -std::numeric_limits<float>::infinity());
  EXPECT_THAT([] { read_one<float>(DataType::kFloat32, "1e39"); }, fails_with("FP32 cannot hold"));
  EXPECT_THAT([] { read_one<Float16>(DataType::kFloat16, "70000"); }, fails_with("FP16 cannot hold"));
}

// Half of the tokens lie at or beside the midpoint of two floats, where rounding twice would go wrong.
TEST(JsonElements, PlainDecimalsAreReadAsFromCharsReadsThem) {
  std::mt19937 random(1);
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 300'000; ++round) {
    const float near = std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random),
                                  static_cast<int>(random() % 60) - 25);
    const double exact =
        random() % 2 == 0 ? near : (static_cast<double>(near) + std::nextafter(near, 0.0F)) / 2;
    std::string token = fmt::format("{:.{}f}", exact, random() % 27);
    if (random() % 8 == 0) token[random() % token.size()] = static_cast<char>(random());
    const std::string padded = token + std::string(kPlainDecimalPadding, random() % 2 == 0 ? '9' : ',');
    float read = 0;
    const bool sure = read_plain_decimal({padded.data(), token.size()}, read);
    ++outcomes.at(sure ? 1 : 0);
    if (!sure) continue;
    ASSERT_EQ(std::bit_cast<std::uint32_t>(read),
              std::bit_cast<std::uint32_t>(parse_number<float>(token).value_or(NAN)))
        << token;
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(50'000)));
}

TEST(JsonElements, FloatsSurviveAClientThatReadsDoubles) {
  std::mt19937 random(1);
  std::vector<float> values{7.038531e-26F, -7.038531e-26F, -0.0F};
  while (values.size() < 50'000) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    if (std::isfinite(value)) values.push_back(value);
  }
  const RequestedOutput as_json;
  const ReplyOutput output{&as_json, "y", tensor_of(DataType::kFloat32, values)};
  const Json reply = Json::parse(encode_response("m", 1, "", {&output, 1}).text);
  const Json& data = reply.at("outputs").at(0).at("data");
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto read = static_cast<float>(data.at(i).get<double>());
    ASSERT_EQ(std::bit_cast<std::uint32_t>(read), std::bit_cast<std::uint32_t>(values[i])) << values[i];
  }
}

TEST(RequestDecoder, DamagedRequestsAreDecodedWholeOrRefused) {
  const Signature signature{
      .inputs = {{"a", DataType::kFloat32}, {"b", DataType::kBytes}, {"c", DataType::kInt16}},
      .outputs = {{"y"}}};
  const std::string valid =
      R"({"id":"7","parameters":{"binary_data_output":true,"other":[1,{"k":2}]},"inputs":[
      {"name":"a","shape":[2,2],"datatype":"FP32","data":[[1.5,-2e3],[NaN,4]]},
      {"data":["x\n","\u00e9"],"datatype":"BYTES","shape":[2],"name":"b"},
      {"name":"c","shape":[3],"datatype":"INT16","parameters":{"binary_data_size":6}}],
      "outputs":[{"name":"y","parameters":{"classification":2}}]})";
  std::mt19937 random(1);
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 50'000; ++round) {
    const std::string json = mutate(valid, random);
    try {
      const DecodedRequest decoded = decode(json, signature, 6);
      const auto present = std::ranges::count_if(decoded.request.inputs, &Tensor::present);
      ASSERT_EQ(present + decoded.binary_inputs.size(), 3) << json;
      ++outcomes[0];
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kInvalid) << json;
      ++outcomes[1];
    }
  }
  EXPECT_THAT(outcomes, testing::Each(testing::Gt(100)));
}

}  // namespace
}  // namespace sluice::test
