// Times Tokenizer::encode on a file, for peers/tokenizer.py. It prints one line of JSON.
#include <canon/io/file.hpp>
#include <canon/text/tokenizer.hpp>
#include <ctime>
#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  canon::require(argc == 4, "usage: bench_encode TOKENIZER TEXT CALLS");
  const canon::Tokenizer tokenizer(argv[1]);
  const std::string text(canon::detail::MappedFile(argv[2]).bytes());
  std::vector<canon::Token> ids;
  std::cout << R"({"milliseconds": [)";
  for (int call = 0; call < std::stoi(argv[3]); ++call) {
    const std::clock_t start = std::clock();
    ids = tokenizer.encode(text);
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    std::cout << (call > 0 ? "," : "") << 1e3 * seconds;
  }
  std::cout << R"(], "ids": [)";
  for (std::size_t i = 0; i < ids.size(); ++i) std::cout << (i > 0 ? "," : "") << ids[i];
  std::cout << "]}\n";
} catch (const std::exception& error) {
  std::cerr << "bench_encode: " << error.what() << '\n';
  return 1;
}
