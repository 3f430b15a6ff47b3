// Times opening a tokenizer and encoding a file, for peers/tokenizer.py. It prints one line of JSON.
#include <canon/io/file.hpp>
#include <canon/text/tokenizer.hpp>
#include <ctime>
#include <iostream>
#include <string>

namespace {

double milliseconds_since(std::clock_t start) {
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace

int main(int argc, char** argv) try {
  canon::require(argc == 4, "usage: bench_encode TOKENIZER TEXT CALLS");
  const std::string text(canon::detail::MappedFile(argv[2]).bytes());
  std::clock_t start = std::clock();
  const canon::Tokenizer tokenizer(argv[1]);
  std::cout << R"({"opening": )" << milliseconds_since(start) << R"(, "calls": [)";
  std::vector<canon::Token> ids;
  for (int call = 0; call < std::stoi(argv[3]); ++call) {
    start = std::clock();
    ids = tokenizer.encode(text);
    const double milliseconds = milliseconds_since(start);
    std::cout << (call > 0 ? "," : "") << milliseconds;
  }
  std::cout << R"(], "ids": [)";
  for (std::size_t i = 0; i < ids.size(); ++i) std::cout << (i > 0 ? "," : "") << ids[i];
  std::cout << "]}\n";
} catch (const std::exception& error) {
  std::cerr << "bench_encode: " << error.what() << '\n';
  return 1;
}
