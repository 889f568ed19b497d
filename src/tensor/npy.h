#pragma once

#include <filesystem>
#include <string>

#include "tensor/tensor.h"

// NumPy's .npy format. BF16 is the two-byte void type, as ml_dtypes saves it.
namespace sluice {

// Takes either byte order, either axis order, and byte or Unicode strings. Refuses pickled objects.
Tensor decode_npy(std::string_view bytes);

// Strings become Unicode if all are valid UTF-8, and bytes otherwise.
std::string encode_npy(const Tensor& tensor);

Tensor read_npy(const std::filesystem::path& file);

}  // namespace sluice
