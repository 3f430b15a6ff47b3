// A file without exceptions gets a model's errors in on_error, even though canon::compiled was built with exceptions.
#include <canon/canon.hpp>
#include <cstdio>
#include <cstdlib>

void canon::on_error(const char* message) {
  std::printf("on_error: %s\n", message);
  std::fflush(stdout);
  std::_Exit(0);
}

int main(int argc, char** /*argv*/) {
  using namespace canon;
  const bool spoils_session = argc > 1;
  const Stack<Block<>> block({.width = 8, .layers = spoils_session ? 1 : 0});
  const Parameters<float> weights(Cpu{}, block.layout());
  const Session session(block, weights, {.batch = 0});
  return 1;
}
