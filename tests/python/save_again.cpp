// Opens a checkpoint and saves it in another directory, for the tests that then give it to transformers.
#include <canon/io.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  canon::require(argc == 3, "usage: save_again FROM TO");
  const canon::Checkpoint checkpoint(argv[1]);
  const canon::DynamicModel model(checkpoint.spec());
  save_checkpoint(argv[2], model, checkpoint.load(canon::Cpu{}, model), {.extra_config = checkpoint.config().json});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
