#include <canon/io/safetensors.hpp>

#include "fuzz/target.hpp"
#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

using fuzz::framed;

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return detail::join("\"", name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets,
                      "}");
}

struct Fixture {
  TemporaryDirectory directory;
  fs::path path = directory / "a.safetensors";

  Safetensors open(const std::string& bytes) const {
    write_file(path, bytes);
    return Safetensors(path);
  }
  Safetensors open(const std::string& entries, std::size_t bytes) const {
    return open(framed("{" + entries + "}", std::string(bytes, 0)));
  }
};

}  // namespace

TEST_CASE_METHOD(Fixture, "tensors load from any offset in the file") {
  for (const std::size_t padding : {0, 1, 2, 3}) {
    const std::string header = "{" + entry("h", "F16", "[1]", "[0,2]") + "," + entry("f", "F32", "[]", "[2,6]") + "}" +
                               std::string(padding, ' ');
    const Safetensors file = open(framed(header, std::string("\x00\xc0\x00\x00\xc0\x3f", 6)));
    CHECK(file["h"].floats<double>() == std::vector{-2.0});
    CHECK(file["f"].floats<float>() == std::vector{1.5F});
  }
}

TEST_CASE_METHOD(Fixture, "a damaged safetensors file is refused with its cause") {
  CHECK_ERROR("a.safetensors: cannot open it", Safetensors{path});
  CHECK_ERROR("is a directory", Safetensors{directory.path()});
  CHECK_ERROR("empty", open(""));
  CHECK_ERROR("truncated", open("abc"));
  CHECK_ERROR("Git LFS", open("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"));
  CHECK_ERROR("pickle", open("PK\x03\x04 and so on"));
  CHECK_ERROR("truncated", open(std::string(8, '\xff') + "{}"));
  CHECK_ERROR("not valid JSON", open(framed("{\"a\":", "")));
  CHECK_ERROR("nested", open("\"a\":" + std::string(100000, '['), 0));
  CHECK_ERROR("tensor a ends at byte 8 of 7: the file is truncated", open(entry("a", "F32", "[2]", "[0,8]"), 7));
  CHECK_ERROR("tensor a has 8 bytes, but F32 [3] takes 12", open(entry("a", "F32", "[3]", "[0,8]"), 8));
  CHECK_ERROR("tensor a: shape", open(entry("a", "F32", "[4294967296,4294967296]", "[0,0]"), 0));
  CHECK_ERROR("tensor a: shape", open(entry("a", "F32", "[-1]", "[0,4]"), 4));
  CHECK_ERROR("tensor a: shape", open(entry("a", "U8", "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "[0,1]"), 1));
  CHECK_ERROR("tensor a: data_offsets", open(entry("a", "F32", "[1]", "[18446744073709551612,0]"), 4));
  CHECK_ERROR("tensor a: data_offsets", open(entry("a", "F32", "[1]", "[0,18446744073709551620]"), 4));
  CHECK_ERROR("tensor a\\nb: dtype", open(entry("a\\nb", "BF32", "[1]", "[0,4]"), 4));
  CHECK_ERROR("tensor a: data_offsets", open(entry("a", "F32", "[1]", "[4,0]"), 4));
  CHECK_ERROR("tensor a: dtype", open(entry("a", "Q4", "[1]", "[0,4]"), 4));
  CHECK_ERROR("overlaps", open(entry("a", "F32", "[2]", "[0,8]") + "," + entry("b", "F32", "[1]", "[4,8]"), 8));
  CHECK_ERROR("belong to no tensor", open(entry("a", "F32", "[1]", "[0,4]"), 5));
  CHECK_ERROR("tensor b is missing", open(entry("a", "F32", "[1]", "[0,4]"), 4)["b"]);
  CHECK_ERROR("has type I32", open(entry("a", "I32", "[1]", "[0,4]"), 4)["a"].floats<float>());
}

TEST_CASE_METHOD(Fixture, "a failed write leaves the older file") {
  const auto write = [&](double value) {
    write_safetensors(path,
                      std::vector{OutputTensor::floats("x", DType::F16, {1}, [value] { return std::vector{value}; })});
  };
  write(0.5);
  CHECK_ERROR("too large for F16", write(1e6));
  CHECK(Safetensors(path)["x"].floats<float>() == std::vector{0.5F});
  CHECK(directory.file_count() == 1);
}

TEST_CASE_METHOD(Fixture, "a tensor outlives its file's object, and refuses a type that it would overflow") {
  const auto values = [] { return std::vector{1e5, -HUGE_VAL}; };
  write_safetensors(path, std::vector{OutputTensor::floats("x", DType::F32, {2}, values)});
  const FileTensor tensor = Safetensors(path)["x"];
  CHECK(tensor.floats<double>() == values());
  CHECK(tensor.floats<Bf16>()[0] == 99840);
  CHECK_ERROR("a.safetensors: tensor x holds 1e+05, which is too large for F16", tensor.floats<F16>());
}
